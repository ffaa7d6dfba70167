#include "targets/cpu/llvm/arithmetic.h"
#include "targets/cpu/llvm/decoder.h"
#include "targets/cpu/llvm/emitters.h"
#include "targets/cpu/llvm/sum_writer.h"

namespace weft::cpu {
namespace {

constexpr int64_t kUnrolledSteps = 4;
/// Two pairs of longer panels would not stay in the second cache, so those are fetched as they go.
constexpr int64_t kMaxFetchedPanel = int64_t{64} << 10;
constexpr int64_t kBytesAheadInPanel = 1024;

class TileEmitter {
 public:
  TileEmitter(const Tile& tile, const Processor& target, llvm::Function& function)
      : b_(tile, target, function),
        fetches_by_page_(target.fetchesByPage()),
        table_(b_.variable(b_.pointer(offsetof(TileWork, left)))),
        result_(b_.variable(b_.pointer(offsetof(TileWork, result)))),
        prefetch_(b_.variable(b_.pointer(offsetof(TileWork, prefetch)))),
        writer_(b_, target) {
    if (tile.decoding) decoder_.emplace(b_);
  }

  void run() {
    Value* rows = b_.number(offsetof(TileWork, rows));
    if (tile_.epilogue) {
      b_.loop(b_.index(0), rows, kTileRows,
              [&](Value* first) { emitFinishedTile(b_.CreateSub(rows, first)); });
    } else if (!decoder_ && !tile_.pairs_panels) {
      b_.loop(b_.index(kTileRows - 1), rows, kTileRows, [&](Value*) { emitOneTile(kTileRows); });
      emitLastTile(b_.CreateURem(rows, b_.index(kTileRows)), kTileRows - 1);
    } else if (decoder_ && tile_.decoding->writes_panel) {
      emitOneTile(0);
    } else {
      emitLastTile(rows, kDecodingRows);
    }
    b_.CreateRetVoid();
  }

 private:
  using Sums = std::vector<llvm::AllocaInst*>;

  int64_t stepBytes() const {
    return decoder_ ? decoder_->stepBytes()
                    : (tile_.vectorsInPanel() + tile_.skipped_vectors) * b_.lanes * dot_.group *
                          byteSize(tile_.right_type);
  }

  void emitLastTile(Value* rows, int64_t tallest) {
    for (int64_t height = 1; height <= tallest; ++height) {
      b_.branch(b_.CreateICmpEQ(rows, b_.index(height)), [&] { emitOneTile(height); }, nullptr);
    }
  }

  Sums emitSums(int64_t height) {
    Sums sums(height * tile_.vectors);
    for (llvm::AllocaInst*& sum : sums)
      sum = b_.variable(llvm::Constant::getNullValue(b_.vectorOf(dot_.sum(), b_.lanes)));
    llvm::AllocaInst* panel = b_.variable(b_.pointer(offsetof(TileWork, panel)));
    b_.repeat(b_.number(offsetof(TileWork, runs)), [&] { emitRun(height, sums, panel); });
    return sums;
  }

  void emitOneTile(int64_t height) {
    writer_.prefetch(height);
    writer_.store(emitSums(height), height);
  }

  /// A last tile multiplies fewer rows, but repeats its sums, so that the epilogue is there once.
  void emitFinishedTile(Value* rows) {
    Sums sums(kTileRows * tile_.vectors);
    for (llvm::AllocaInst*& sum : sums) sum = b_.variable(b_.vectorOf(dot_.sum(), b_.lanes));
    const std::function<void(int64_t)> emitUpTo = [&](int64_t height) {
      const auto emitAll = [&] {
        const Sums own = emitSums(height);
        for (int64_t i = 0; i < std::ssize(sums); ++i) {
          const int64_t row = std::min(i / tile_.vectors, height - 1);
          b_.CreateStore(b_.read(own[(row * tile_.vectors) + (i % tile_.vectors)]), sums[i]);
        }
      };
      if (height <= 2) return emitAll();
      b_.branch(b_.CreateICmpSGT(rows, b_.index(height - 2)), emitAll,
                [&] { emitUpTo(height - 2); });
    };
    emitUpTo(kTileRows);
    writer_.finish(sums);
  }

  void emitRun(int64_t height, const Sums& sums, llvm::AllocaInst* panel) {
    Value* starts = b_.advance(table_, b_.index(kTileRows * sizeof(void*)));
    llvm::SmallVector<Value*> rows;
    for (int64_t row = 0; row < height; ++row) {
      rows.push_back(b_.CreateLoad(b_.getPtrTy(), b_.after(starts, row * sizeof(void*))));
    }
    if (decoder_) decoder_->beginRun();
    Value* step = b_.number(offsetof(TileWork, left_step));
    Value* prefetch_step = b_.number(offsetof(TileWork, prefetch_step));
    llvm::AllocaInst* offset = b_.variable(b_.number(offsetof(TileWork, left_offset)));
    const auto emitSteps = [&](Value* count, int64_t unrolled, int64_t prefetches) {
      // Rounded up, or the end of a panel would be left out.
      Value* bytes =
          b_.CreateAdd(b_.CreateMul(prefetch_step, b_.index(unrolled)), b_.index(prefetches - 1));
      Value* ahead = prefetches > 0 ? b_.CreateUDiv(bytes, b_.index(prefetches)) : nullptr;
      b_.repeat(count, [&] {
        for (int64_t i = 0; i < unrolled; ++i) {
          emitStep(rows, b_.read(offset), sums, panel);
          // The freeze hides how the offset advances. LLVM would otherwise give each row and step a
          // pointer of its own, for which there are no registers.
          b_.CreateStore(b_.CreateFreeze(b_.CreateAdd(b_.read(offset), step)), offset);
        }
        if (prefetches > 1 && fetches_by_page_)
          return fetchAcrossPages(b_.advance(prefetch_, prefetch_step));
        for (int64_t i = 0; i < prefetches; ++i) b_.prefetch(b_.advance(prefetch_, ahead), 2);
      });
    };
    Value* length = b_.number(offsetof(TileWork, run_steps));
    // In the lanes, runs are short and the right factor is small. A pair of panels is left to the
    // processor, or to `fetchNextPair`.
    if (tile_.spread || tile_.pairs_panels) return emitSteps(length, 1, 0);
    const int64_t lines = ceilDiv(stepBytes(), kCacheLine);
    if (height < kTileRows) return emitSteps(length, 1, lines);

    // Among many tiles, each has so little to fetch that one line serves several steps.
    Value* is_light = b_.CreateICmpSLE(prefetch_step, b_.index(kCacheLine / kUnrolledSteps));
    Value* rounds =
        b_.CreateSelect(is_light, b_.CreateUDiv(length, b_.index(kUnrolledSteps)), b_.index(0));
    b_.branch(b_.CreateIsNotNull(rounds), [&] { emitSteps(rounds, kUnrolledSteps, 1); }, nullptr);
    Value* rest = b_.CreateSub(length, b_.CreateMul(rounds, b_.index(kUnrolledSteps)));
    b_.branch(b_.CreateIsNotNull(rest), [&] { emitSteps(rest, 1, lines); }, nullptr);
  }

  void fetchAcrossPages(Value* cursor) {
    Value* within = b_.CreateAnd(b_.CreatePtrToInt(cursor, b_.getInt64Ty()), kPageBytes - 1);
    Value* slowed = b_.CreatePtrAdd(
        cursor, b_.CreateSub(b_.CreateUDiv(within, b_.index(kFetchedPages)), within));
    for (int64_t page = 0; page < kFetchedPages; ++page)
      b_.prefetch(b_.after(slowed, fetchOffset(page)), 2);
  }

  /// Codes go by too slowly for the processor to look far enough ahead.
  void fetchNextPair(Value* step) {
    Value* ahead = b_.CreatePtrAdd(step, pair_distance_);
    b_.prefetch(ahead, 2);
    b_.prefetch(b_.CreatePtrAdd(ahead, panel_stride_), 2);
  }

  Value* rightVector(Value* step, int64_t vector) {
    if (vector >= tile_.vectorsInPanel()) step = b_.CreatePtrAdd(step, panel_stride_);
    vector %= tile_.vectorsInPanel();
    if (decoder_) return decoder_->weights(step, vector);
    const int64_t count = b_.lanes * dot_.group;
    return emitCast(b_, b_.load(step, tile_.right_type, vector * count, count), tile_.right_type,
                    dot_.right);
  }

  /// One group of elements, in every lane.
  Value* broadcastLeft(Value* address) {
    return b_.CreateVectorSplat(
        b_.lanes, b_.CreateAlignedLoad(b_.memoryType(dot_.sum()), address, llvm::Align(1)));
  }

  /// Each product's own element, in its lanes.
  Value* spreadLeft(Value* address, int64_t vector) {
    const auto [columns, stride] = *tile_.spread;
    const int64_t count = std::bit_ceil<uint64_t>(((b_.lanes - 1) / columns * stride) + 1);
    Value* elements =
        b_.load(address, tile_.left_type, vector * b_.lanes / columns * stride, count);
    return b_.pick(
        emitCast(b_, elements, tile_.left_type, dot_.left),
        [&, columns = columns, stride = stride](int64_t lane) { return lane / columns * stride; });
  }

  Value* addProducts(Value* sum, Value* left, Value* right) {
    if (dot_.intrinsic.empty())
      return emitPointwise(b_, Op::MulAdd, dot_.sum(), {left, right, sum});
    left = b_.CreateBitCast(left, b_.factorType());
    right = b_.CreateBitCast(right, b_.factorType());
    if (dot_.biases_right) std::swap(left, right);
    return dot_.accumulates
               ? b_.callIntrinsic(dot_.intrinsic, sum->getType(), {sum, left, right})
               : b_.CreateAdd(sum, b_.callIntrinsic(dot_.intrinsic, sum->getType(), {left, right}));
  }

  void emitStep(llvm::ArrayRef<Value*> rows, Value* offset, const Sums& sums,
                llvm::AllocaInst* panel) {
    Value* step = b_.advance(panel, b_.index(stepBytes()));
    if (tile_.pairs_panels && decoder_) fetchNextPair(step);
    llvm::SmallVector<Value*> columns;
    for (int64_t v = 0; v < tile_.vectors; ++v) {
      columns.push_back(rightVector(step, v));
      if (!rows.empty()) continue;
      Value* place = b_.advance(result_, b_.index(b_.lanes * byteSize(dot_.sum())));
      b_.CreateAlignedStore(b_.CreateBitCast(columns[v], b_.vectorOf(dot_.sum(), b_.lanes)), place,
                            llvm::Align(1));
    }
    auto sum = sums.begin();
    for (Value* row : rows) {
      Value* address = b_.CreatePtrAdd(row, offset);
      Value* shared = tile_.spread ? nullptr : broadcastLeft(address);
      for (int64_t v = 0; v < tile_.vectors; ++v, ++sum) {
        Value* left = tile_.spread ? spreadLeft(address, v) : shared;
        b_.CreateStore(addProducts(b_.read(*sum), left, columns[v]), *sum);
      }
    }
  }

  TileBuilder b_;
  const Tile& tile_ = b_.tile;
  const Dot& dot_ = b_.dot;
  bool fetches_by_page_;
  Value* panel_stride_ = b_.number(offsetof(TileWork, panel_stride));
  Value* pair_distance_ =
      b_.CreateSelect(b_.CreateICmpSLE(panel_stride_, b_.index(kMaxFetchedPanel)),
                      b_.CreateShl(panel_stride_, 1), b_.index(kBytesAheadInPanel));
  std::optional<Decoder> decoder_;
  llvm::AllocaInst* table_;
  /// For a tile that writes a panel.
  llvm::AllocaInst* result_;
  llvm::AllocaInst* prefetch_;
  SumWriter writer_;
};

}  // namespace

void emitTile(const Tile& tile, const Processor& target, llvm::Function& function) {
  TileEmitter(tile, target, function).run();
}

}  // namespace weft::cpu
