#include "targets/cpu/llvm/tile_emitter.h"

#include "targets/cpu/llvm/arithmetic.h"

namespace weft::cpu {
namespace {

constexpr int kUnrolledSteps = 4;

class TileEmitter {
 public:
  TileEmitter(const Tile& tile, unsigned lanes, llvm::Function& function)
      : tile_(tile),
        lanes_(lanes),
        b_(function),
        work_(function.getArg(0)),
        vector_(llvm::FixedVectorType::get(b_.memoryType(tile.type), lanes)),
        table_(b_.variable(pointer(offsetof(TileWork, left)))),
        result_(b_.variable(pointer(offsetof(TileWork, result)))),
        prefetch_(b_.variable(pointer(offsetof(TileWork, prefetch)))) {}

  void run() {
    Value* rows = number(offsetof(TileWork, rows));
    b_.loop(b_.index(kTileRows - 1), rows, kTileRows, [&](Value*) { emitOneTile(kTileRows); });
    Value* rest = b_.CreateURem(rows, b_.index(kTileRows));
    for (int height = 1; height < kTileRows; ++height) {
      b_.branch(b_.CreateICmpEQ(rest, b_.index(height)), [&] { emitOneTile(height); }, nullptr);
    }
    b_.CreateRetVoid();
  }

 private:
  using Sums = std::vector<llvm::AllocaInst*>;

  Value* after(Value* address, int64_t bytes) { return b_.CreatePtrAdd(address, b_.index(bytes)); }
  Value* field(Type* type, size_t offset) {
    return b_.CreateLoad(type, after(work_, static_cast<int64_t>(offset)));
  }
  Value* number(size_t offset) { return field(b_.getInt64Ty(), offset); }
  Value* pointer(size_t offset) { return field(b_.getPtrTy(), offset); }

  /// Returns a cursor's address, and moves it on.
  Value* advance(llvm::AllocaInst* cursor, Value* bytes) {
    Value* address = b_.read(cursor);
    b_.CreateStore(b_.CreatePtrAdd(address, bytes), cursor);
    return address;
  }

  Value* vectorAt(Value* row, int vector, DType type) {
    return after(row, int64_t{vector} * lanes_ * byteSize(type));
  }

  Value* loadVector(Value* row, int vector, DType type) {
    return b_.CreateAlignedLoad(llvm::FixedVectorType::get(b_.memoryType(type), lanes_),
                                vectorAt(row, vector, type), llvm::Align(byteSize(type)));
  }

  void emitOneTile(int height) {
    Sums sums(static_cast<size_t>(height) * tile_.vectors);
    for (llvm::AllocaInst*& sum : sums) sum = b_.variable(llvm::Constant::getNullValue(vector_));
    // The result's lines arrive while the sums are made.
    Value* stride = number(offsetof(TileWork, result_stride));
    for (int row = 0; row < height; ++row) {
      b_.prefetch(b_.CreatePtrAdd(b_.read(result_), b_.CreateMul(stride, b_.index(row))), 3);
    }
    llvm::AllocaInst* panel = b_.variable(pointer(offsetof(TileWork, panel)));
    b_.repeat(number(offsetof(TileWork, runs)), [&] { emitRun(height, sums, panel); });
    emitStores(height, sums);
  }

  void emitRun(int height, const Sums& sums, llvm::AllocaInst* panel) {
    Value* starts = advance(table_, b_.index(kTileRows * sizeof(void*)));
    llvm::SmallVector<Value*> rows;
    for (int row = 0; row < height; ++row) {
      rows.push_back(b_.CreateLoad(b_.getPtrTy(), after(starts, row * int64_t{sizeof(void*)})));
    }
    Value* step = number(offsetof(TileWork, left_step));
    Value* prefetch_step = number(offsetof(TileWork, prefetch_step));
    llvm::AllocaInst* offset = b_.variable(b_.index(0));
    const auto emitSteps = [&](Value* count, int unrolled) {
      b_.branch(
          b_.CreateIsNotNull(count),
          [&] {
            Value* ahead = b_.CreateMul(prefetch_step, b_.index(unrolled));
            b_.repeat(count, [&] {
              for (int i = 0; i < unrolled; ++i) {
                emitStep(rows, b_.read(offset), sums, panel);
                b_.CreateStore(opaque(b_.CreateAdd(b_.read(offset), step)), offset);
              }
              b_.prefetch(advance(prefetch_, ahead), 2);
            });
          },
          nullptr);
    };
    Value* length = number(offsetof(TileWork, run_length));
    if (height == kTileRows) {
      emitSteps(b_.CreateUDiv(length, b_.index(kUnrolledSteps)), kUnrolledSteps);
      length = b_.CreateURem(length, b_.index(kUnrolledSteps));
    }
    emitSteps(length, 1);
  }

  /// Hides how an offset advances. LLVM would otherwise give each row and step a pointer of its
  /// own, for which there are no registers.
  Value* opaque(Value* value) { return b_.CreateFreeze(value); }

  void emitStep(llvm::ArrayRef<Value*> rows, Value* offset, const Sums& sums,
                llvm::AllocaInst* panel) {
    Value* right =
        advance(panel, b_.index(int64_t{tile_.vectors} * lanes_ * byteSize(tile_.right_type)));
    llvm::SmallVector<Value*> columns;
    for (int v = 0; v < tile_.vectors; ++v) {
      columns.push_back(
          emitCast(b_, loadVector(right, v, tile_.right_type), tile_.right_type, tile_.type));
    }
    auto sum = sums.begin();
    for (Value* row : rows) {
      Value* left = b_.CreateVectorSplat(
          lanes_, b_.CreateLoad(vector_->getScalarType(), b_.CreatePtrAdd(row, offset)));
      for (Value* column : columns) {
        b_.CreateStore(emitPointwise(b_, Op::MulAdd, tile_.type, {left, column, b_.read(*sum)}),
                       *sum);
        ++sum;
      }
    }
  }

  void emitStores(int height, const Sums& sums) {
    const auto store = [&](bool accumulates) {
      Value* stride = number(offsetof(TileWork, result_stride));
      for (int row = 0; row < height; ++row) {
        Value* target = advance(result_, stride);
        for (int v = 0; v < tile_.vectors; ++v) {
          Value* sum = b_.read(sums[(row * tile_.vectors) + v]);
          if (accumulates) sum = b_.CreateFAdd(sum, loadVector(target, v, tile_.type));
          b_.CreateAlignedStore(sum, vectorAt(target, v, tile_.type),
                                llvm::Align(byteSize(tile_.type)));
        }
      }
    };
    b_.branch(
        b_.CreateIsNotNull(number(offsetof(TileWork, accumulates))), [&] { store(true); },
        [&] { store(false); });
  }

  const Tile& tile_;
  unsigned lanes_;
  Builder b_;
  Value* work_;
  Type* vector_;
  llvm::AllocaInst* table_;
  llvm::AllocaInst* result_;
  llvm::AllocaInst* prefetch_;
};

}  // namespace

void emitTile(const Tile& tile, unsigned lanes, llvm::Function& function) {
  TileEmitter(tile, lanes, function).run();
}

}  // namespace weft::cpu
