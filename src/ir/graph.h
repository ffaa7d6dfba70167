#pragma once

#include <limits>
#include <string>

#include "ir/dtype.h"
#include "ir/layout.h"
#include "ir/op.h"
#include "support/ints.h"
#include "support/names.h"

namespace weft {

using NodeId = uint32_t;
using NodeSpan = std::span<const NodeId>;
inline constexpr NodeId kNoNode = std::numeric_limits<NodeId>::max();

/// One value or effect. Its lists live in the graph's pools, so recording allocates nothing.
struct Node {
  Op op;
  DType type;
  uint16_t rank;
  uint32_t operand_count;
  uint32_t operands_at;
  uint32_t shape_at;
  uint32_t attributes_at;
};

/// A value with no elements was asked for. Whoever records can still do the work in another way.
class EmptyValue : public InternalError {
 public:
  EmptyValue() : InternalError("a value is empty") {}
};

/// An index operand picks one of `extent` elements that lie `stride` apart.
struct IndexedAxis {
  int64_t extent;
  int64_t stride;
};

/// A straight-line program, in the order in which it was recorded. Values are immutable, never
/// empty, and row-major; everything about strides is a View.
///
///   Op        Operands              Attributes          Meaning
///   Input     -                     slot                memory that exists already
///   Empty     -                     -                   unspecified contents
///   Constant  -                     bits                a number that is part of the kernel
///   Scalar    -                     slot                a number that is passed at launch
///   Iota      -                     -                   each element's own position
///   View      source                layout              may read the bytes as another type
///   Gather    source, indices...    layout, axes        a View, displaced by clamped indices
///   Pad       inside, outside       starts              `inside` laid over `outside`
///   Reduce    source                combiner, dim mask, keeps reduced dimensions, with size 1
///                                   is unrolled
///   Scan      source                combiner, dim mask  the running results along one dimension
///   Update    base, value           layout, kOverwrite  `base` with a region replaced
///   Scatter   base, value, indices  layout, axes,       an Update, displaced, in element order
///                                   combiner
///   Check     failed, culprit       slot                fails the program where `failed` holds
///   Anchor    source                -                   the same value; what is computed from it
///                                                       takes over its order in memory
///   Keep      source                -                   the same value, read from memory
///   Call      arguments...          slot, may fail,     a library call
///                                   interned name
///   Contract  left, right           a `Contraction`     matrix products or a convolution
///   MultiplySparse                  a `SparseProduct`
///   Attend, AttendBackward          an `Attention`
///   Result    call                  is preallocated     follows its call, in order of results
///
/// A layout is stored as its offset and then its strides.
class Graph {
 public:
  NodeId add(Op op, DType type, IntSpan sizes, NodeSpan operands, IntSpan attributes = {});
  /// As `add`, with the shape of the node `like`.
  NodeId addLike(Op op, DType type, NodeId like, NodeSpan operands);

  /// Adds a node of another graph, whose nodes have the numbers `copies` here. `slot_shift` is
  /// added to its slot.
  NodeId addCopy(const Graph& from, NodeId id, NodeSpan copies, int64_t slot_shift = 0);

  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeSpan operands(NodeId id) const {
    return {operands_.data() + nodes_[id].operands_at, nodes_[id].operand_count};
  }
  IntSpan shape(NodeId id) const { return {dims_.data() + nodes_[id].shape_at, nodes_[id].rank}; }
  Ints sizes(NodeId id) const { return {shape(id).begin(), shape(id).end()}; }
  int64_t elementCount(NodeId id) const { return product(shape(id)); }
  int64_t byteCount(NodeId id) const { return elementCount(id) * byteSize(nodes_[id].type); }
  IntSpan attributes(NodeId id) const;

  /// For View, Gather, Update and Scatter: the elements of the first operand that are meant.
  Layout layout(NodeId id) const;
  NodeSpan indices(NodeId id) const;
  IndexedAxis indexedAxis(NodeId id, size_t index) const;
  Op writeCombiner(NodeId id) const { return static_cast<Op>(attributes(id).back()); }

  /// For Reduce and Scan.
  Op combiner(NodeId reduce) const { return static_cast<Op>(attributes(reduce)[0]); }
  bool reduces(NodeId reduce, size_t dim) const {
    return ((static_cast<uint64_t>(attributes(reduce)[1]) >> dim) & 1U) != 0;
  }
  /// Whether a Reduce, over its last dimension alone, is compiled for that dimension's size.
  bool isUnrolled(NodeId reduce) const { return attributes(reduce)[2] != 0; }
  /// For Input, Scalar, Check and Call: the index of what the recorder keeps beside the graph. For
  /// attention, that of its scale, and for a sparse product that of its error.
  size_t slot(NodeId id) const { return static_cast<size_t>(attributes(id)[0]); }
  std::string_view callName(NodeId call) const { return internedName(attributes(call)[2]); }
  bool mayFail(NodeId id) const;
  /// Whether an Update or a Scatter has been added since node `id`.
  bool precedesPartialWrite(NodeId id) const { return id < last_partial_write_; }

  /// Of memory that it takes.
  size_t footprint() const;
  /// Makes room for as much as `other` holds.
  void reserveLike(const Graph& other);
  /// Equal for two graphs only if they are the same but for their inputs' and scalars' values.
  std::string key() const;

 private:
  NodeId append(Op op, DType type, size_t rank, size_t shape_at, NodeSpan operands);
  NodeId regionOf(NodeId id) const { return isPartialWrite(nodes_[id].op) ? operands(id)[1] : id; }

  std::vector<Node> nodes_;
  std::vector<NodeId> operands_;
  Ints dims_;
  Ints attributes_;
  NodeId last_partial_write_ = 0;
};

}  // namespace weft
