#pragma once

#include "targets/cpu/tiles/left_factor.h"
#include "targets/cpu/tiles/nibbles.h"
#include "targets/cpu/tiles/routine.h"

namespace weft::cpu {

/// Where the right factor of a contraction lies, and how it is packed: whole, or block by block.
/// It refers to nothing of the plan's, since a weight may have to be unpacked after that has gone.
class RightFactor {
 public:
  RightFactor(const Graph& graph, NodeId call, const Contraction& shape, const Tile& tile,
              const Panels& panels);

  /// Equal for two only if they pack the same operands alike.
  const std::string& key() const { return key_; }
  /// At most, of the whole.
  int64_t packedBytes() const { return bytesOf(wholeAt(nullptr, {}), lines()); }
  /// Whether a block of the depth is spread over all of it, as in a filter.
  bool isInterleaved() const { return !order_.empty(); }
  /// Whether the packed form has all of the operand.
  bool isLossless() const { return is_lossless_; }

  /// If it is to stay, codes take four bits where they can.
  Memory packWhole(Team& team, const Routine::Bindings& bindings, bool stays) const;
  Memory unpackWhole(const std::byte* packed) const;
  /// One product of the batch, in what `packWhole` has made.
  RightBlock inWhole(const std::byte* packed, int64_t batch) const;

  /// Packs for one task, as it goes along the depth.
  class Reader {
   public:
    Reader(const RightFactor& factor, const Routine::Bindings& bindings, int64_t batch,
           Interval columns, int64_t deepest);
    RightBlock read(const DepthBlock& block);

   private:
    const RightFactor& factor_;
    const Routine::Bindings& bindings_;
    int64_t batch_;
    Interval columns_;
    Memory scratch_;
    Ints depths_;
  };

 private:
  /// What a whole packed form of codes starts with.
  struct alignas(64) Header {
    bool has_nibbles = false;
    int64_t least_code = 0;
  };

  /// An operand: the factor itself or its codes, and then each parameter.
  struct Part {
    Layout layout;
    Layout columns;
    Layout depth;
    int64_t element_bytes;

    int64_t offsetOf(int64_t batch) const {
      return (layout.offset + (batch * layout.strides[0])) * element_bytes;
    }
  };

  int64_t headerBytes() const { return codes_ ? sizeof(Header) : 0; }
  int64_t lines() const { return batch_ * roundUp(columns_, panels_.width); }
  RightBlock blockAt(std::byte* data, int64_t lines, int64_t depth, int64_t groups,
                     Header header) const;
  RightBlock wholeAt(const std::byte* packed, Header header) const;
  int64_t bytesOf(const RightBlock& block, int64_t lines) const;
  Header headerFor(const Routine::Bindings& bindings) const;
  NibbleFormat nibblesOf(const RightBlock& block) const;
  void packInto(const RightBlock& block, const Routine::Bindings& bindings, int64_t batch,
                Interval columns, IntSpan depths, IntSpan order, Interval groups) const;

  int64_t batch_;
  int64_t columns_;
  int64_t depth_;
  int64_t groups_ = 0;
  /// Of the whole, with no data.
  Panels panels_;
  int64_t vectors_;
  bool is_biased_;
  std::optional<DType> codes_;
  /// See `Decoding::exactScale`.
  std::optional<size_t> exact_scale_;
  int64_t value_bytes_;
  std::vector<Part> parts_;
  /// The words of the depth as they lie in memory, unless that is their own order.
  Ints order_;
  bool is_lossless_;
  std::string key_;
};

}  // namespace weft::cpu
