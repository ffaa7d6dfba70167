#pragma once

#include <optional>

#include "ir/range.h"
#include "runtime/record/trace.h"

// What the host can tell of a trace's integers without running it: those that it uploaded or
// named, and what comes of them. With `ids` uploaded as [3, 0, 7]:
//
//   %1 = Input i64[3]           0..7, by one scan that is kept with the buffer
//   %3 = Pad i64[4] %1 %2       0..7, where %2 is the number 1
//   %5 = LessEqual %4 %3        0..0 if %4 is 8, so a Check of it is not needed
//
// Where ranges cannot tell, as for labels among which -100 is ignored, the elements are computed.

namespace weft {

/// Which buffers' contents count as known.
struct Visibility {
  /// Up to this task, a failure may have dropped writes whose values were foreseen.
  uint64_t doubted = 0;
  /// What tasks up to this one have computed may be read.
  uint64_t finished = 0;
  /// If not, only the copies that the host has kept may be.
  bool reads_memory = false;
};

class HostValues {
 public:
  struct Verdict {
    enum class Kind : uint8_t { Unknown, Passes, Fails };
    Kind kind = Kind::Unknown;
    int64_t culprit = 0;
  };

  /// No more than `scan_limit` elements of a buffer are read to find their range.
  HostValues(const Trace& trace, Visibility visibility, int64_t scan_limit)
      : trace_(trace), graph_(trace.graph), visibility_(visibility), scan_limit_(scan_limit) {}

  /// Of a Check with these operands.
  Verdict judge(NodeId failed, NodeId culprit);
  /// For the buffer that will hold a node's value.
  KnownIntegers foresee(NodeId id);
  /// The earliest task whose results it had a use for, and could not read. Zero if there is none.
  uint64_t missedTask() const { return missed_task_; }

 private:
  /// Some elements of one shape, by their row-major positions, and nodes' values there.
  struct Sample {
    Ints positions;
    std::vector<std::pair<NodeId, Ints>> values;
  };
  using Elements = std::optional<Ints>;

  Range rangeOf(NodeId id);
  Range findRange(NodeId id);
  Range rangeOfWrites(NodeId id);
  Range rangeInBuffer(NodeId input, DType type, const Layout& layout);

  /// Floats are held as `encodeNumber` has them.
  Elements valuesOf(NodeId id, Sample& sample);
  Elements valuesAt(NodeId id, Ints positions);
  Elements findValues(NodeId id, Sample& sample);
  Elements pointwiseValues(NodeId id, Sample& sample);
  Elements selectedValues(NodeId id, Sample& sample);
  /// For a Pad, or a chain of Updates.
  Elements overlaidValues(NodeId id, IntSpan positions);
  Elements loadedValues(NodeId input, DType type, Ints positions);

  /// Pays for one more of a chain of partial writes, as `stack` makes. Returns false if it cannot.
  bool affordsLink();
  Buffer& bufferOf(NodeId input) const { return *trace_.inputs[graph_.slot(input)]; }
  bool isForeseen(const Buffer& buffer) const;
  /// Null if they cannot be read.
  const std::byte* bytesOf(Buffer& buffer);

  const Trace& trace_;
  const Graph& graph_;
  Visibility visibility_;
  int64_t scan_limit_;
  std::vector<std::pair<NodeId, Range>> ranges_;
  int visits_ = 0;
  int64_t links_ = 0;
  uint64_t missed_task_ = 0;
};

}  // namespace weft
