#include <bit>

#include "support/interval.h"
#include "targets/cpu/llvm/arithmetic.h"
#include "targets/cpu/llvm/emitters.h"
#include "targets/cpu/llvm/tile_builder.h"

namespace weft::cpu {
namespace {

/// Each key is read once, so memory has to be asked for it this early.
constexpr int64_t kKeysAhead = 16;

class ThinTileEmitter {
 public:
  ThinTileEmitter(const ThinTile& tile, const Processor& target, llvm::Function& function)
      : tile_(tile), b_(sums_as_tile_, target, function), registers_(target.vectorRegisters()) {}

  void run() {
    tile_.pass == ThinTile::Pass::Score ? emitScores() : emitWeighing();
    b_.CreateRetVoid();
  }

 private:
  using Values = llvm::SmallVector<Value*, 16>;

  Value* at(Value* address, Value* number, Value* stride) {
    return b_.CreatePtrAdd(address, b_.CreateMul(number, stride));
  }
  Value* scoreAt(int64_t row, Value* key) {
    return at(at(scores_, b_.index(row), score_stride_), key, b_.index(byteSize(math_)));
  }
  Value* vectorAt(int64_t row, Value* feature) {
    return at(at(vectors_, b_.index(row), vector_stride_), feature, b_.index(byteSize(math_)));
  }
  Value* zeros() { return llvm::Constant::getNullValue(b_.vectorOf(math_, b_.lanes)); }

  /// `count` features of a key, and then zeros. Nothing beyond them is read.
  Value* loadFeatures(Value* key, Value* first, int64_t count) {
    Value* address = at(key, first, b_.index(byteSize(tile_.type)));
    b_.prefetch(at(address, b_.index(kKeysAhead), key_stride_), 2);
    Value* features = b_.load(address, tile_.type, 0, count);
    if (count < b_.lanes) {
      llvm::SmallVector<int, 16> lanes;
      for (int lane = 0; lane < b_.lanes; ++lane)
        lanes.push_back(std::min(lane, static_cast<int>(count)));
      features = b_.CreateShuffleVector(features, llvm::Constant::getNullValue(features->getType()),
                                        lanes);
    }
    return emitCast(b_, features, tile_.type, math_);
  }

  void addProduct(llvm::AllocaInst* sum, Value* a, Value* b) {
    b_.CreateStore(emitPointwise(b_, Op::MulAdd, math_, {a, b, b_.read(sum)}), sum);
  }

  /// Calls `body` with the first feature of each piece of `length`, and the piece's own length.
  void forEachPiece(int64_t length, const std::function<void(Value*, int64_t)>& body) {
    const int64_t whole = tile_.features / length * length;
    if (whole > 0)
      b_.loop(b_.index(0), b_.index(whole), length, [&](Value* first) { body(first, length); });
    if (whole < tile_.features) body(b_.index(whole), tile_.features - whole);
  }

  /// The sums of neighbouring lanes, of `a` and then of `b`.
  Value* addNeighbours(Value* a, Value* b) {
    llvm::SmallVector<int, 16> even;
    llvm::SmallVector<int, 16> odd;
    for (int lane = 0; lane < b_.lanes; ++lane) {
      even.push_back(2 * lane);
      odd.push_back((2 * lane) + 1);
    }
    return b_.CreateFAdd(b_.CreateShuffleVector(a, b, even), b_.CreateShuffleVector(a, b, odd));
  }

  /// The total of each vector, one after the other in as few vectors as hold them. Adding them up
  /// together takes about one addition for each.
  Values addAcrossLanes(Values vectors) {
    for (int64_t terms = b_.lanes; terms > 1; terms /= 2) {
      Values halved;
      for (size_t i = 0; i < vectors.size(); i += 2)
        halved.push_back(addNeighbours(vectors[i], vectors[std::min(i + 1, vectors.size() - 1)]));
      vectors = halved;
    }
    return vectors;
  }

  void emitScores() {
    const int64_t step = std::min(ThinTile::kKeysInStep, b_.lanes);
    Value* last = b_.CreateSub(count_, b_.index(1));
    b_.loop(b_.index(0), count_, step, [&](Value* first_key) {
      Values keys;
      for (int64_t k = 0; k < step; ++k) {
        // The last step may repeat the last key.
        Value* number = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin,
                                                 b_.CreateAdd(first_key, b_.index(k)), last);
        keys.push_back(at(keys_, number, key_stride_));
      }
      std::vector<llvm::AllocaInst*> sums(tile_.rows * step);
      for (llvm::AllocaInst*& sum : sums) sum = b_.variable(zeros());
      forEachPiece(b_.lanes, [&](Value* first, int64_t count) {
        Values features;
        for (Value* key : keys) features.push_back(loadFeatures(key, first, count));
        for (int64_t row = 0; row < tile_.rows; ++row) {
          Value* query = b_.load(vectorAt(row, first), math_, 0, b_.lanes);
          for (int64_t k = 0; k < step; ++k) addProduct(sums[(row * step) + k], query, features[k]);
        }
      });
      Values totals;
      for (llvm::AllocaInst* sum : sums) totals.push_back(b_.read(sum));
      totals = addAcrossLanes(totals);
      for (int64_t row = 0; row < tile_.rows; ++row) {
        llvm::SmallVector<int, 4> lanes;
        for (int64_t k = 0; k < step; ++k)
          lanes.push_back(static_cast<int>(((row * step) + k) % b_.lanes));
        b_.CreateAlignedStore(b_.CreateShuffleVector(totals[row * step / b_.lanes], lanes),
                              scoreAt(row, first_key), llvm::Align(1));
      }
    });
  }

  void emitWeighing() {
    const auto widest = static_cast<int64_t>(std::bit_floor<uint64_t>(registers_ / 2 / tile_.rows));
    forEachPiece(widest * b_.lanes, [&](Value* first, int64_t count) {
      const int64_t width = ceilDiv(count, b_.lanes);
      const auto featureOf = [&](int64_t v) { return b_.CreateAdd(first, b_.index(v * b_.lanes)); };
      std::vector<llvm::AllocaInst*> sums(tile_.rows * width);
      for (llvm::AllocaInst*& sum : sums) sum = b_.variable(zeros());
      b_.loop(b_.index(0), count_, 1, [&](Value* key) {
        Values weights;
        for (int64_t row = 0; row < tile_.rows; ++row) {
          weights.push_back(b_.CreateVectorSplat(
              b_.lanes, b_.CreateLoad(b_.memoryType(math_), scoreAt(row, key))));
        }
        Value* value = at(keys_, key, key_stride_);
        for (int64_t v = 0; v < width; ++v) {
          Value* features =
              loadFeatures(value, featureOf(v), std::min(b_.lanes, count - (v * b_.lanes)));
          for (int64_t row = 0; row < tile_.rows; ++row)
            addProduct(sums[(row * width) + v], weights[row], features);
        }
      });
      for (int64_t i = 0; i < std::ssize(sums); ++i) {
        Value* address = vectorAt(i / width, featureOf(i % width));
        b_.CreateAlignedStore(b_.CreateFAdd(b_.load(address, math_, 0, b_.lanes), b_.read(sums[i])),
                              address, llvm::Align(1));
      }
    });
  }

  const ThinTile& tile_;
  const DType math_ = mathType(tile_.type);
  /// It gives the builder its lanes.
  const Tile sums_as_tile_{math_, math_};
  TileBuilder b_;
  int64_t registers_;
  Value* keys_ = b_.pointer(offsetof(ThinWork, keys));
  Value* key_stride_ = b_.number(offsetof(ThinWork, key_stride));
  Value* count_ = b_.number(offsetof(ThinWork, count));
  Value* vectors_ = b_.pointer(offsetof(ThinWork, vectors));
  Value* vector_stride_ = b_.number(offsetof(ThinWork, vector_stride));
  Value* scores_ = b_.pointer(offsetof(ThinWork, scores));
  Value* score_stride_ = b_.number(offsetof(ThinWork, score_stride));
};

}  // namespace

void emitThinTile(const ThinTile& tile, const Processor& target, llvm::Function& function) {
  ThinTileEmitter(tile, target, function).run();
}

}  // namespace weft::cpu
