// The entries are sorted by row, once and for all if the indices stay. Each row of the result is
// then one call of a generated reduction over its entries, so threads share nothing.

#include <numeric>

#include "ir/sparse_product.h"
#include "passes/pipeline.h"
#include "support/bytes.h"
#include "targets/cpu/tiles/block_kernel.h"
#include "targets/cpu/tiles/routine.h"

namespace weft::cpu {
namespace {

/// A block of the result is still in the cache for its epilogue.
constexpr int64_t kBlockElements = 8192;
/// A product of a gathered element costs about as much as this many in a tile.
constexpr int64_t kCostOfGathering = 8;

/// The entries in order of rows, as three lists in one buffer.
struct RowIndex {
  static int64_t bytesFor(const SparseProduct& shape) {
    return (shape.rows + 1 + (2 * shape.entries())) * int64_t{sizeof(int64_t)};
  }
  RowIndex(const SparseProduct& shape, std::byte* memory)
      : starts(reinterpret_cast<int64_t*>(memory)),
        positions(starts + shape.rows + 1),
        entries(positions + shape.entries()) {}

  int64_t* starts;
  /// For each: where it is along the depth, and which entry it was.
  int64_t* positions;
  int64_t* entries;
};

/// The generated code for one row.
class RowKernel {
 public:
  RowKernel(KernelCache& cache, const Graph& outer, NodeId id, const SparseProduct& shape) {
    // The real count is an argument, so any that falls in no special class will do.
    constexpr int64_t kSomeEntries = 64;
    Graph graph;
    const auto input = [&](DType type, const Ints& sizes) {
      return Expr(graph, graph.add(Op::Input, type, sizes, {}, Ints{0}));
    };
    const DType type = outer[id].type;
    const Expr dense = input(type, {shape.depth, shape.columns});
    const Expr values = input(type, {outer.elementCount(outer.operands(id)[2])});
    const std::array position{
        Index{input(DType::I64, {kSomeEntries, 1}), {shape.depth, shape.columns}}};
    const std::array entry{
        Index{input(DType::I64, {kSomeEntries, 1}), {shape.entries(), shape.values.strides[0]}}};
    const Ints sizes{kSomeEntries, shape.columns};
    const Expr row = sum(gather(values, {sizes, {0, 0}, shape.values.offset}, entry) *
                             gather(dense, {sizes, {0, 1}}, position),
                         dimBit(0));

    const Schedule steps = schedule(graph, std::array{row.id()});
    ensure(steps.steps.size() == 1, "a sparse row is one kernel");
    LoopNest nest = buildLoopNest(graph, steps.steps[0].group);
    const Kernel& kernel = nest.kernel;
    code_ = requestCode(cache, kernel);
    arguments_ = std::move(nest.arguments);
    arguments_.values[kernel.outer_rank] = shape.entries();
    items_ = kernel.lanes_are_outer ? ceilDiv(shape.columns, lanesOf(kernel)) : shape.columns;
    node_count_ = graph.size();
    result_argument_ =
        std::ranges::find(arguments_.buffers, row.id(), &Arguments::Buffer::node)->argument;
    row_bytes_ = shape.columns * byteSize(type);
  }

  void run(const Routine::Bindings& bindings, const RowIndex& index, Interval rows) const {
    std::vector<std::byte*> addresses{bindings.operand(0), bindings.operand(2),
                                      reinterpret_cast<std::byte*>(index.positions),
                                      reinterpret_cast<std::byte*>(index.entries)};
    addresses.resize(node_count_, bindings.result + (rows.first * row_bytes_));
    Ints arguments = arguments_.bound(addresses, {});
    Slice slice{.end_item = items_};
    for (int64_t row = rows.first; row < rows.end(); ++row) {
      slice.row_begin = index.starts[row];
      slice.row_end = index.starts[row + 1];
      code_->as<KernelFunction>()(arguments.data(), &slice);
      arguments[result_argument_] += row_bytes_;
    }
  }

 private:
  KernelCache::Code code_;
  Arguments arguments_;
  int64_t items_;
  NodeId node_count_;
  int32_t result_argument_;
  int64_t row_bytes_;
};

class SparseRoutine final : public Routine {
 public:
  SparseRoutine(KernelCache& cache, const Graph& graph, const ScheduledStep& step)
      : shape_(SparseProduct::of(graph, step.call)), row_kernel_(cache, graph, step.call, shape_) {
    if (step.hasKernel()) epilogue_.emplace(cache, step.group);
    appendToKey(index_key_, shape_.indices.strides);
    appendToKey(index_key_,
                Ints{shape_.indices.offset, shape_.entries(), shape_.rows, shape_.depth});
    work = workOfProducts(products());
  }

  void compute(Team& team, const Bindings& bindings) const override {
    const Memory memory = rowIndex(bindings);
    const RowIndex index(shape_, memory.get());
    // Rows differ in their entries, so each thread needs several blocks.
    const int64_t level = std::min(team.tasksFor(work.value_or(0)), int64_t{4} * team.threads());
    const int64_t blocks = std::clamp(
        level, ceilDiv(shape_.rows, ceilDiv(kBlockElements, shape_.columns)), shape_.rows);
    inTasks(team, blocks, products(), [&](int64_t block) {
      const Interval rows = shareOf(shape_.rows, block, blocks);
      row_kernel_.run(bindings, index, rows);
      if (epilogue_)
        epilogue_->run(bindings.addresses, bindings.scalars, rows, {0, shape_.columns});
    });
  }

 private:
  int64_t products() const {
    return kCostOfGathering * (shape_.entries() + shape_.rows) * roundUp(shape_.columns, 16);
  }

  Memory rowIndex(const Bindings& bindings) const {
    const int64_t bytes = RowIndex::bytesFor(shape_);
    const auto sort = [&] {
      Memory memory = HostPool::instance().allocate(bytes);
      sortByRow(bindings, RowIndex(shape_, memory.get()));
      return memory;
    };
    const NodeId indices = bindings.operands[1];
    if (bindings.run.graph()[indices].op != Op::Input) return sort();
    // There is room for the transpose's too.
    const int64_t room = (2 * bytes) + (shape_.depth * int64_t{sizeof(int64_t)});
    Memory plain;
    Memory kept =
        bindings.run.bufferOf(indices).forms.packed({index_key_, bytes, room, sort}, plain);
    return kept ? kept : sort();
  }

  /// A counting sort, which keeps the order within a row.
  void sortByRow(const Bindings& bindings, const RowIndex& index) const {
    const Layout& layout = shape_.indices;
    const auto* first = reinterpret_cast<const int64_t*>(bindings.operand(1)) + layout.offset;
    const auto coordinate = [&](int64_t dim, int64_t entry) {
      const int64_t value = first[(dim * layout.strides[0]) + (entry * layout.strides[1])];
      if (value < 0 || value >= (dim == 0 ? shape_.rows : shape_.depth)) {
        throw FailedCheck{call, value};
      }
      return value;
    };
    std::fill_n(index.starts, shape_.rows + 1, 0);
    for (int64_t entry = 0; entry < shape_.entries(); ++entry) ++index.starts[coordinate(0, entry)];
    std::partial_sum(index.starts, index.starts + shape_.rows + 1, index.starts);
    for (int64_t entry = shape_.entries(); entry-- > 0;) {
      const int64_t place = --index.starts[coordinate(0, entry)];
      index.positions[place] = coordinate(1, entry);
      index.entries[place] = entry;
    }
  }

  SparseProduct shape_;
  RowKernel row_kernel_;
  std::optional<BlockKernel> epilogue_;
  std::string index_key_;
};

}  // namespace

std::unique_ptr<Routine> planSparseProduct(KernelCache& cache, const Graph& graph,
                                           const ScheduledStep& step) {
  return std::make_unique<SparseRoutine>(cache, graph, step);
}

}  // namespace weft::cpu
