#include "targets/cuda/source/printer.h"

#include <algorithm>

#include "targets/cuda/source/abi.h"
#include "targets/cuda/source/arithmetic.h"
#include "targets/cuda/source/prelude.h"
#include "targets/cuda/source/region_printer.h"

namespace weft::cuda {
namespace {

using Region = std::vector<ValueId>;

/// Prints what one thread does: it finds its item, and takes its steps of each pass.
class KernelPrinter {
 public:
  explicit KernelPrinter(const Program& program)
      : program_(program), kernel_(program.kernel), regions_(program, out_) {}

  std::string run() {
    out_.line("using Index = ", program_.has_wide_indices ? "long long" : "int", ';');
    out_.line("constexpr int V = ", program_.lanes, ';');
    out_.line(prelude());
    out_.line("struct Work { Share share; Divisor loop[", kernel_.rank(), "]; i64 arg[",
              kernel_.argument_count, "]; };");
    out_.open("INLINE void run(const Work& w, u32 block)");
    printBody();
    out_.close();
    printEntry();
    return out_.finish();
  }

 private:
  void printEntry() {
    const std::string head =
        join("extern \"C\" __global__ void __launch_bounds__(", kMaxThreads, ") ", kEntryName);
    if (!program_.is_batched) {
      out_.line(head, "(const __grid_constant__ Work w) { run(w, blockIdx.x); }");
      return;
    }
    const int64_t capacity = program_.batchCapacity();
    out_.line("struct Batch { i64 count, first_block[", capacity, "]; Work work[", capacity,
              "]; };");
    out_.open(head, "(const __grid_constant__ Batch batch)");
    out_.line("int low = 0;");
    out_.open("ROLLED for (int high = batch.count; high - low > 1;)");
    out_.line("const int middle = (low + high) / 2;");
    out_.line("(blockIdx.x < (u32)batch.first_block[middle] ? high : low) = middle;");
    out_.close();
    out_.line("run(batch.work[low], blockIdx.x - (u32)batch.first_block[low]);");
    out_.close();
  }

  void printBody() {
    if (kernel_.inner_rank == 0) {
      out_.line("Index rest = (Index)block * blockDim.x + threadIdx.x;");
      out_.line("if (rest >= (Index)w.share.items) return;");
    } else {
      out_.line("const Place place = placeOf<", kernel_.lanes_are_outer, ">(w.share, block);");
      out_.line("Index rest = place.item;");
    }
    printPositions(0, kernel_.outer_rank);
    printOnce(0);
    for (int pass = 0; pass < kernel_.passCount(); ++pass) {
      printPass((2 * pass) + 1);
      printOnce((2 * pass) + 2);
    }
  }

  /// Takes the number `rest` apart into positions of some loops.
  void printPositions(int32_t first, int32_t end) {
    for (int32_t loop = end; loop-- > first;) {
      const bool has_lanes = loop == kernel_.laneLoop();
      out_.line("const Index i", loop, " = ",
                loop == first ? "rest" : join("takeDigit(rest, w.loop[", loop, "])"),
                has_lanes ? " * V;" : ";");
      if (has_lanes)
        out_.line("const int n = V == 1 ? 1 : lanesFrom(i", loop, ", w.arg[", loop, "]);");
    }
  }

  template <typename Predicate>
  Region instructionsOf(int block, Predicate predicate) const {
    Region region;
    for (ValueId id = 0; id < std::ssize(kernel_.code); ++id) {
      if (kernel_.code[id].block == block && predicate(id)) region.push_back(id);
    }
    return region;
  }

  Region instructionsOf(int block, Op op) const {
    return instructionsOf(block, [&](ValueId id) { return kernel_.code[id].op == op; });
  }

  /// Every thread of an item computes the block, and one of them makes its effects.
  void printOnce(int block) {
    const Region region = instructionsOf(block, [](ValueId /*id*/) { return true; });
    regions_.printValues(region);
    // A store may replace an operand that the other threads still have to read, for the next pass.
    if (block > 0 && block < 2 * kernel_.passCount() && !instructionsOf(block, Op::Load).empty() &&
        !instructionsOf(block, Op::Store).empty()) {
      out_.line("__syncthreads();");
    }
    regions_.printEffects(region,
                          kernel_.inner_rank == 0 ? "true" : "place.leads && place.part == 0");
  }

  /// Whether each instruction has to be inside the loop of its block.
  std::vector<bool> findLoopVariants() const {
    std::vector<bool> steps;
    for (const Instruction& code : kernel_.code) {
      bool moves = !has(code.op, trait::kPointwise | trait::kNumber);
      if (code.address >= 0 && !code.writesMemory()) {
        const std::span inner =
            std::span(kernel_.accesses[code.address].strides).last(kernel_.inner_rank);
        moves = std::ranges::count(inner, Access::kZero) < kernel_.inner_rank;
      }
      for (const ValueId operand : code.operands) {
        moves |= operand != kNoValue && kernel_.code[operand].block == code.block && steps[operand];
      }
      steps.push_back(moves);
    }
    return steps;
  }

  void printPass(int block) {
    regions_.printValues(instructionsOf(block, [&](ValueId id) { return !is_loop_variant_[id]; }));
    const Region reductions = instructionsOf(block, Op::Reduce);
    const Region scans = instructionsOf(block, Op::Scan);
    for (const Region* region : {&reductions, &scans}) {
      for (const ValueId id : *region) printAccumulator(id);
    }
    if (scans.empty()) {
      out_.open(
          "ROLLED for (Index step = place.first + place.rank, turn = 0; step < place.end; "
          "step += place.width, ++turn)");
      out_.line("const bool acts = place.is_live;");
      out_.line("Index rest = step;");
    } else {
      // All threads take all turns, since they meet in each.
      out_.open(
          "ROLLED for (Index step = place.rank, turn = 0; turn < (Index)w.share.turns; "
          "step += place.width, ++turn)");
      out_.line("const bool acts = place.is_live && step < place.end;");
      out_.line("Index rest = smaller(step, place.end - 1);");
    }
    printPositions(kernel_.outer_rank, kernel_.rank());
    const Region inside = instructionsOf(block, [&](ValueId id) { return is_loop_variant_[id]; });
    regions_.printValues(inside);
    regions_.printEffects(inside, "acts");
    out_.close();
    printTotals(reductions);
  }

  std::string forLanes() const { return kernel_.lanes_are_outer ? "EACH_LANE " : ""; }
  std::string nameOf(char letter, ValueId id) const {
    return join(letter, id, kernel_.lanes_are_outer ? "[l]" : "");
  }

  void declare(char letter, ValueId id, DType type, const std::string& value) {
    if (kernel_.lanes_are_outer) {
      out_.line("Vec<", typeName(type), "> ", letter, id, ';');
      out_.line(forLanes(), nameOf(letter, id), " = ", value, ';');
    } else {
      out_.line(typeName(type), ' ', letter, id, " = ", value, ';');
    }
  }

  void printAccumulator(ValueId id) {
    const DType type = accumulatorType(kernel_.code[id]);
    declare('a', id, type, printIdentity(kernel_.code[id].combiner(), type));
  }

  std::string partialOf(const Region& reductions, size_t number, const char* part) const {
    return join("partial<", typeName(accumulatorType(kernel_.code[reductions[number]])),
                ">(w.share, place, ", number, ", ", part,
                kernel_.lanes_are_outer ? ", V, l)" : ", 1, 0)");
  }

  /// A split row leaves its parts' totals in memory, and a second launch combines them.
  void printTotals(const Region& reductions) {
    if (reductions.empty()) return;
    for (size_t number = 0; number < reductions.size(); ++number) {
      const ValueId id = reductions[number];
      const Instruction& code = kernel_.code[id];
      const std::string total = nameOf('a', id);
      out_.line("const auto c", id, " = ", printCombiner(code.combiner(), accumulatorType(code)),
                ';');
      if (program_.canSplitRows()) {
        out_.open(
            "ROLLED for (int part = place.rank; part < (int)w.share.finished_parts; part += "
            "place.width)");
        out_.line(forLanes(), total, " = c", id, '(', total, ", ",
                  partialOf(reductions, number, "part"), ");");
        out_.close();
      }
      out_.line(forLanes(), total, " = combineRow(", total, ", place, c", id, ");");
    }
    if (program_.canSplitRows()) {
      out_.open("if (w.share.parts > 1)");
      out_.line("if (!place.leads) return;");
      for (size_t number = 0; number < reductions.size(); ++number) {
        out_.line(forLanes(), partialOf(reductions, number, "place.part"), " = ",
                  nameOf('a', reductions[number]), ';');
      }
      out_.line("return;");
      out_.close();
    }
    for (const ValueId id : reductions) {
      const Instruction& code = kernel_.code[id];
      declare('v', id, code.type, printCast(nameOf('a', id), accumulatorType(code), code.type));
    }
  }

  const Program& program_;
  const Kernel& kernel_;
  Text out_;
  RegionPrinter regions_;
  std::vector<bool> is_loop_variant_ = findLoopVariants();
};

}  // namespace

std::string sourceOf(const Program& program) { return KernelPrinter(program).run(); }

}  // namespace weft::cuda
