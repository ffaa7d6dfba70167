#include "targets/cpu/llvm/sum_writer.h"

#include "targets/cpu/llvm/arithmetic.h"

namespace weft::cpu {

SumWriter::SumWriter(TileBuilder& builder, const Processor& target) : b_(builder) {
  if (b_.tile.epilogue) {
    epilogue_.emplace(b_, b_.pointer(offsetof(TileWork, epilogue)));
    return;
  }
  if (!target.masksCheaply()) return;
  // From the bits of a word: a comparison of vectors would hold registers that the sums need.
  const int64_t width = vectors_ * b_.lanes;
  ensure(width <= 64, "a tile is too wide for its mask");
  Value* bits = b_.CreateLShr(b_.index(-1),
                              b_.CreateSub(b_.index(64), b_.number(offsetof(TileWork, columns))));
  for (int64_t first = 0; first < width; first += b_.lanes) {
    Value* own = b_.CreateTrunc(b_.CreateLShr(bits, first), b_.getIntNTy(b_.lanes));
    masks_.push_back(b_.CreateBitCast(own, llvm::FixedVectorType::get(b_.getInt1Ty(), b_.lanes)));
  }
}

SumWriter::Values SumWriter::targetsOf(int64_t height) {
  Value* result = b_.pointer(offsetof(TileWork, result));
  Value* stride = b_.number(offsetof(TileWork, result_stride));
  const auto rowAt = [&](Value* row) { return b_.CreatePtrAdd(result, b_.CreateMul(row, stride)); };
  Values targets;
  if (!b_.tile.skips_rows) {
    for (int64_t row = 0; row < height; ++row)
      targets.push_back(row == 0 ? rowAt(b_.read(row_)) : b_.CreatePtrAdd(targets.back(), stride));
    return targets;
  }
  Value* places =
      b_.CreateGEP(b_.getInt64Ty(), b_.pointer(offsetof(TileWork, places)), b_.read(row_));
  for (int64_t row = 0; row < height; ++row)
    targets.push_back(
        rowAt(b_.CreateLoad(b_.getInt64Ty(), b_.after(places, row * sizeof(int64_t)))));
  return targets;
}

Value* SumWriter::vectorAt(Value* row, int64_t vector) {
  return b_.after(row, vector * b_.lanes * byteSize(type_));
}

Value* SumWriter::load(Value* row, int64_t vector) {
  if (masks_.empty()) return b_.load(vectorAt(row, vector), type_, 0, b_.lanes);
  Type* type = b_.vectorOf(type_, b_.lanes);
  return b_.CreateMaskedLoad(type, vectorAt(row, vector), llvm::Align(1), masks_[vector],
                             llvm::Constant::getNullValue(type));
}

void SumWriter::store(Value* sum, Value* row, int64_t vector) {
  if (masks_.empty()) {
    b_.CreateAlignedStore(sum, vectorAt(row, vector), llvm::Align(1));
  } else {
    b_.CreateMaskedStore(sum, vectorAt(row, vector), llvm::Align(1), masks_[vector]);
  }
}

void SumWriter::when(size_t flag, const Builder::Body& body) {
  b_.branch(b_.CreateIsNotNull(b_.number(flag)), body, nullptr);
}

void SumWriter::prefetch(int64_t height) {
  for (Value* target : targetsOf(height)) b_.prefetch(target, 3);
}

void SumWriter::store(Sums sums, int64_t height) {
  const Values targets = targetsOf(height);
  const auto storeAll = [&](bool accumulates) {
    for (int64_t row = 0; row < height; ++row) {
      Value* start = nullptr;
      if (b_.dot.biases_right && !accumulates) {
        Value* starts = b_.CreateGEP(b_.getInt32Ty(), b_.pointer(offsetof(TileWork, row_starts)),
                                     b_.CreateAdd(b_.read(row_), b_.index(row)));
        start = b_.CreateVectorSplat(b_.lanes, b_.CreateLoad(b_.getInt32Ty(), starts));
      }
      for (int64_t v = 0; v < vectors_; ++v) {
        Value* sum = b_.read(sums[(row * vectors_) + v]);
        if (accumulates) start = load(targets[row], v);
        store(start != nullptr ? emitPointwise(b_, Op::Add, type_, {sum, start}) : sum,
              targets[row], v);
      }
    }
  };
  b_.branch(
      b_.CreateIsNotNull(b_.number(offsetof(TileWork, accumulates))), [&] { storeAll(true); },
      [&] { storeAll(false); });
  b_.CreateStore(b_.CreateAdd(b_.read(row_), b_.index(height)), row_);
}

void SumWriter::finish(Sums sums) {
  Value* last = b_.CreateSub(b_.number(offsetof(TileWork, rows)), b_.index(1));
  Values rows;
  for (int64_t row = 0; row < kTileRows; ++row) {
    rows.push_back(b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, last,
                                            b_.CreateAdd(b_.read(row_), b_.index(row))));
  }
  const auto overResult = [&](const auto& body) {
    Value* result = b_.pointer(offsetof(TileWork, result));
    Value* stride = b_.number(offsetof(TileWork, result_stride));
    for (int64_t row = 0; row < kTileRows; ++row) {
      Value* target = b_.CreatePtrAdd(result, b_.CreateMul(rows[row], stride));
      for (int64_t v = 0; v < vectors_; ++v) body(sums[(row * vectors_) + v], target, v);
    }
  };
  when(offsetof(TileWork, accumulates), [&] {
    overResult([&](llvm::AllocaInst* sum, Value* target, int64_t v) {
      b_.CreateStore(emitPointwise(b_, Op::Add, type_, {b_.read(sum), load(target, v)}), sum);
    });
  });
  when(offsetof(TileWork, stores_sums), [&] {
    overResult(
        [&](llvm::AllocaInst* sum, Value* target, int64_t v) { store(b_.read(sum), target, v); });
  });
  when(offsetof(TileWork, finishes), [&] {
    Values each;
    for (Value* row : rows)
      each.push_back(b_.CreateAdd(b_.number(offsetof(TileWork, first_row)), row));
    epilogue_->setRows(each);
    Value* column = b_.number(offsetof(TileWork, first_column));
    for (int64_t v = 0; v < vectors_; ++v) {
      for (int64_t row = 0; row < kTileRows; ++row) each[row] = b_.read(sums[(row * vectors_) + v]);
      epilogue_->emit(each, b_.CreateAdd(column, b_.index(v * b_.lanes)));
    }
  });
  b_.CreateStore(b_.CreateAdd(b_.read(row_), b_.index(kTileRows)), row_);
}

}  // namespace weft::cpu
