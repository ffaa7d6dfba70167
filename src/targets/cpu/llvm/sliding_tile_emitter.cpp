#include "support/interval.h"
#include "targets/cpu/llvm/arithmetic.h"
#include "targets/cpu/llvm/emitters.h"
#include "targets/cpu/llvm/epilogue_emitter.h"

namespace weft::cpu {
namespace {

class SlidingTileEmitter {
 public:
  SlidingTileEmitter(const Tile& tile, const Processor& target, llvm::Function& function)
      : b_(tile, target, function),
        table_(b_.variable(llvm::ArrayType::get(b_.getInt64Ty(), Sliding::kMaxRuns * pitch_))) {
    table_->setAlignment(llvm::Align(kCacheLine));
    if (tile.epilogue) epilogue_.emplace(b_, b_.pointer(offsetof(SlidingWork, epilogue)));
  }

  void run() {
    Value* end = b_.number(offsetof(SlidingWork, end_position));
    b_.loop(b_.number(offsetof(SlidingWork, first_position)), end, Sliding::kPositions,
            [&](Value* position) { emitOneTile(position, b_.CreateSub(end, b_.index(1))); });
    b_.CreateRetVoid();
  }

 private:
  using Sums = llvm::SmallVector<llvm::AllocaInst*, Sliding::kPositions>;

  /// For each run, where each element under the tile's windows is, or else zeros.
  void fillTable(Value* position) {
    const auto splat = [&](Value* scalar) { return b_.CreateVectorSplat(pitch_, scalar); };
    const auto field = [&](size_t offset) { return splat(b_.number(offset)); };
    Value* elements = b_.CreateAdd(splat(b_.CreateMul(position, b_.index(sliding_.step))),
                                   b_.CreateStepVector(b_.vectorOf(DType::I64, pitch_)));
    Value* is_within =
        b_.CreateAnd(b_.CreateICmpSGE(elements, field(offsetof(SlidingWork, first_element))),
                     b_.CreateICmpSLT(elements, field(offsetof(SlidingWork, end_element))));
    Value* offsets = b_.CreateMul(elements, field(offsetof(SlidingWork, element_stride)));
    Value* zeros = field(offsetof(SlidingWork, zeros));
    llvm::AllocaInst* lines = b_.variable(b_.pointer(offsetof(SlidingWork, lines)));
    overRuns([&](Value* entries) {
      Value* line =
          splat(b_.CreateLoad(b_.getInt64Ty(), b_.advance(lines, b_.index(sizeof(void*)))));
      Value* exists = b_.CreateAnd(is_within, b_.CreateIsNotNull(line));
      b_.CreateAlignedStore(b_.CreateSelect(exists, b_.CreateAdd(line, offsets), zeros), entries,
                            llvm::Align(sizeof(void*)));
    });
  }

  void overRuns(llvm::function_ref<void(Value*)> body) {
    llvm::AllocaInst* entries = b_.variable(static_cast<Value*>(table_));
    b_.repeat(b_.number(offsetof(SlidingWork, runs)),
              [&] { body(b_.advance(entries, b_.index(pitch_ * int64_t{sizeof(void*)}))); });
  }

  void emitOneTile(Value* position, Value* last) {
    fillTable(position);
    llvm::SmallVector<Value*> rows;
    for (int64_t i = 0; i < Sliding::kPositions; ++i) {
      rows.push_back(b_.CreateAdd(b_.number(offsetof(SlidingWork, line_row)),
                                  b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, last,
                                                           b_.CreateAdd(position, b_.index(i)))));
    }
    if (epilogue_) epilogue_->setRows(rows);
    Value* first = b_.number(offsetof(SlidingWork, first_channel));
    llvm::AllocaInst* panel = b_.variable(b_.pointer(offsetof(SlidingWork, panels)));
    b_.loop(b_.index(0), b_.number(offsetof(SlidingWork, channels)), b_.lanes, [&](Value* channel) {
      Sums sums(Sliding::kPositions);
      for (llvm::AllocaInst*& sum : sums)
        sum = b_.variable(llvm::Constant::getNullValue(b_.vectorOf(b_.dot.sum(), b_.lanes)));
      overRuns([&](Value* entries) { emitRun(entries, channel, panel, sums); });
      emitStores(sums, rows, b_.CreateAdd(first, channel));
    });
  }

  /// Each element is loaded once, for all the windows that it is in.
  void emitRun(Value* entries, Value* channel, llvm::AllocaInst* panel, const Sums& sums) {
    const DType type = b_.dot.sum();
    const auto load = [&](Value* address, DType stored, int64_t first) {
      return emitCast(b_, b_.load(address, stored, first, b_.lanes), stored, type);
    };
    Value* taps =
        b_.advance(panel, b_.index(sliding_.taps * b_.lanes * byteSize(tile_.right_type)));
    llvm::SmallVector<Value*> elements(span_);
    // Tap by tap, so that no multiply-add waits for the one before it.
    for (int64_t tap = 0; tap < sliding_.taps; ++tap) {
      Value* weight = load(taps, tile_.right_type, tap * b_.lanes);
      for (int64_t i = 0; i < Sliding::kPositions; ++i) {
        const int64_t at = (i * sliding_.step) + tap;
        if (elements[at] == nullptr) {
          Value* start = b_.CreateLoad(b_.getPtrTy(), b_.after(entries, at * sizeof(void*)));
          elements[at] = load(b_.CreateGEP(b_.memoryType(tile_.left_type), start, channel),
                              tile_.left_type, 0);
        }
        b_.CreateStore(
            emitPointwise(b_, Op::MulAdd, type, {elements[at], weight, b_.read(sums[i])}), sums[i]);
      }
    }
  }

  void emitStores(const Sums& sums, llvm::ArrayRef<Value*> rows, Value* column) {
    llvm::SmallVector<Value*> totals;
    for (llvm::AllocaInst* sum : sums) totals.push_back(b_.read(sum));
    Value* result = b_.pointer(offsetof(SlidingWork, result));
    const auto store = [&] {
      Value* first = b_.CreateGEP(b_.memoryType(b_.dot.sum()), result, column);
      Value* stride = b_.number(offsetof(SlidingWork, result_stride));
      // Backwards, since the positions past the last one have its row.
      for (size_t i = rows.size(); i-- > 0;) {
        b_.CreateAlignedStore(totals[i], b_.CreatePtrAdd(first, b_.CreateMul(rows[i], stride)),
                              llvm::Align(1));
      }
    };
    if (!epilogue_) return store();
    b_.branch(b_.CreateIsNull(result), nullptr, store);
    epilogue_->emit(totals, column);
  }

  TileBuilder b_;
  const Tile& tile_ = b_.tile;
  const Sliding& sliding_ = *tile_.sliding;
  /// How many elements the windows of a tile cover, and the room for as many.
  int64_t span_ = ((Sliding::kPositions - 1) * sliding_.step) + sliding_.taps;
  int64_t pitch_ = roundUp(span_, 8);
  llvm::AllocaInst* table_;
  std::optional<EpilogueEmitter> epilogue_;
};

}  // namespace

void emitSlidingTile(const Tile& tile, const Processor& target, llvm::Function& function) {
  SlidingTileEmitter(tile, target, function).run();
}

}  // namespace weft::cpu
