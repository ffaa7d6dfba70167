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

/// A program, in the order in which it was recorded. Values are immutable, never
/// empty, and row-major; everything about strides is a View.
///
///   Op        Operands              Meaning
///   Input     -                     memory that exists already
///   Empty     -                     unspecified contents
///   Constant  -                     a number that is part of the kernel
///   Scalar    -                     a number that is passed at launch
///   Iota      -                     each element's own position
///   View      source                may read the bytes as another type
///   Gather    source, indices       a View, displaced by clamped indices
///   Pad       inside, outside       `inside` laid over `outside`
///   Reduce    source                keeps reduced dimensions, with size 1
///   Scan      source                the running results along one dimension
///   Update    base, value           `base` with a region replaced
///   Scatter   base, value, indices  an Update, displaced, in element order
///   Check     failed, culprit       fails the program where `failed` holds
///   Anchor    source                the same value, whose order in memory its readers take over
///   Keep      source                the same value, read from memory
///   Call      arguments             a library call
///   Result    call                  follows its call, in order of results
///
/// For the routines, see `Contraction`, `GroupedProduct`, `SparseProduct`, `Attention`,
/// `Append`, `Convolution`, `Sorting` and `Sharding`, and for the nodes that hold graphs of their
/// own, `ControlFlow`. Div truncates and Rem takes the dividend's sign; on integers both tolerate
/// any divisor. Max and Min propagate NaN. RandomBits hashes a 64-bit counter under a 64-bit key.
class Graph {
 public:
  NodeId add(Op op, DType type, IntSpan sizes, NodeSpan operands, IntSpan attributes = {});
  /// As `add`, with the shape of the node `like`.
  NodeId addLike(Op op, DType type, NodeId like, NodeSpan operands);

  /// Adds a node of another graph, whose nodes have the numbers `copies` here. `shifts` are
  /// added to its slots.
  NodeId addCopy(const Graph& from, NodeId id, NodeSpan copies, const SlotShifts& shifts = {});

  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeSpan operands(NodeId id) const {
    return {operands_.data() + nodes_[id].operands_at, nodes_[id].operand_count};
  }
  IntSpan shape(NodeId id) const { return {dims_.data() + nodes_[id].shape_at, nodes_[id].rank}; }
  Ints sizes(NodeId id) const { return toInts(shape(id)); }
  int64_t elementCount(NodeId id) const { return product(shape(id)); }
  int64_t byteCount(NodeId id) const { return elementCount(id) * byteSize(nodes_[id].type); }
  IntSpan attributes(NodeId id) const;

  /// The node whose shape a layout has: for a partial write, its value.
  NodeId regionOf(NodeId id) const { return isPartialWrite(nodes_[id].op) ? operands(id)[1] : id; }
  /// For a strided primitive: the elements of the first operand that are meant.
  Layout layout(NodeId id) const;
  /// The same, with a further dimension for each index.
  Layout layoutWithAxes(NodeId id) const;
  NodeSpan indices(NodeId id) const;
  IndexedAxis indexedAxis(NodeId id, size_t index) const;
  Op writeCombiner(NodeId id) const;

  /// For Reduce and Scan.
  Op combiner(NodeId reduce) const { return static_cast<Op>(attributes(reduce)[0]); }
  bool reduces(NodeId reduce, size_t dim) const {
    return ((static_cast<uint64_t>(attributes(reduce)[1]) >> dim) & 1U) != 0;
  }
  /// Whether a Reduce, over its last dimension alone, is compiled for that dimension's size.
  bool isUnrolled(NodeId reduce) const { return attributes(reduce)[2] != 0; }
  /// The index into the primitive's `SideTable`.
  size_t slot(NodeId id) const { return static_cast<size_t>(attributes(id)[0]); }
  std::string_view callName(NodeId call) const { return internedName(attributes(call)[2]); }
  bool mayFail(NodeId id) const {
    return has(nodes_[id].op, trait::kMayFail) ||
           (nodes_[id].op == Op::Call && attributes(id)[1] != 0) ||
           (isControlFlow(nodes_[id].op) && attributes(id)[2 * kTablesOfRegions.size()] != 0);
  }
  /// Whether an Update or a Scatter has been added since node `id`.
  bool precedesPartialWrite(NodeId id) const { return id < last_partial_write_; }

  /// Of memory that it takes.
  size_t footprint() const;
  /// Makes room for as much as `other` holds.
  void reserveLike(const Graph& other);
  /// Equal for two graphs only if they are the same but for their inputs' and scalars' values.
  std::string key() const;

 private:
  /// The attributes of control flow start with the first slot and the length of a stretch of each.
  static constexpr std::array kTablesOfRegions{SideTable::Scalars, SideTable::Checks,
                                               SideTable::Calls};

  NodeId append(Op op, DType type, size_t rank, size_t shape_at, NodeSpan operands);

  std::vector<Node> nodes_;
  std::vector<NodeId> operands_;
  Ints dims_;
  Ints attributes_;
  NodeId last_partial_write_ = 0;
};

}  // namespace weft
