#include "targets/cpu/llvm/decoder.h"

#include <llvm/Analysis/VectorUtils.h>

#include "targets/cpu/llvm/arithmetic.h"

namespace weft::cpu {
namespace {

constexpr int64_t kMantissaBits = 23;
constexpr int64_t kExponentBias = 127;
constexpr int64_t kGroupsAhead = 8;

/// A nibble is masked where it lies in a word's second byte, and given the exponent at which its
/// lowest bit counts one. That is one instruction, and makes a float that is too large by a power
/// of two. It has 16 bits at most, so its product with a BF16 is exact.
constexpr int64_t bitOfNibble(int64_t number) { return 8 + (4 * (number % 2)); }
constexpr int64_t exponentOfNibble(int64_t number) { return kMantissaBits - bitOfNibble(number); }

size_t mergedAdjustments(const Decoding& decoding) {
  if (!decoding.has_nibbles) return 0;
  if (const std::optional<size_t> scale = decoding.exactScale()) return *scale + 1;
  return decoding.hasExactZeroPoint() ? 1 : 0;
}

}  // namespace

Decoder::Decoder(TileBuilder& builder)
    : b_(builder), decoding_(*builder.tile.decoding), merged_(mergedAdjustments(decoding_)) {
  for (size_t i = 0; i < decoding_.adjustments.size(); ++i) {
    cursors_.push_back(
        b_.variable(b_.pointer(offsetof(TileWork, parameters) + (i * sizeof(void*)))));
  }
  least_code_ = b_.CreateSIToFP(b_.number(offsetof(TileWork, least_code)), b_.getFloatTy());
}

int64_t Decoder::stepBytes() const {
  return floatVectors() * b_.lanes / (decoding_.has_nibbles ? 2 : 1);
}

void Decoder::beginRun() {
  const int64_t group = b_.dot.group;
  parameters_.assign(cursors_.size(), {});
  for (size_t i = 0; i < cursors_.size(); ++i) {
    const DType type = decoding_.adjustments[i].parameter;
    const int64_t row_bytes = b_.tile.vectors * b_.lanes * byteSize(type);
    Value* row = b_.advance(cursors_[i], b_.index(row_bytes));
    for (int64_t at = 0; at < row_bytes; at += 64)
      b_.prefetch(b_.after(row, (kGroupsAhead * row_bytes) + at), 3);
    for (int64_t vector = 0; vector < b_.tile.vectors; ++vector) {
      Value* columns =
          emitCast(b_, b_.load(row, type, vector * b_.lanes, b_.lanes), type, DType::F32);
      for (int64_t part = 0; part < group; ++part) {
        parameters_[i].push_back(
            b_.pick(columns, [&](int64_t lane) { return ((part * b_.lanes) + lane) / group; }));
      }
    }
  }
  offsets_.clear();
  for (int64_t number = 0; decoding_.has_nibbles && number < floatVectors(); ++number) {
    Value* power = llvm::ConstantFP::get(b_.getFloatTy(), 1 << exponentOfNibble(number));
    Value* offset = b_.CreateVectorSplat(b_.lanes, b_.CreateFSub(least_code_, power));
    for (size_t i = 0; i < merged_; ++i)
      offset = emitPointwise(b_, decoding_.adjustments[i].op, DType::F32,
                             {offset, parameters_[i][number]});
    offsets_.push_back(offset);
  }
}

Value* Decoder::nibbles(Value* step, int64_t number) {
  const DType word = floatVectors() == 8   ? DType::U32
                     : floatVectors() == 4 ? DType::U16
                                           : DType::U8;
  Value* x = emitCast(b_, b_.load(step, word, 0, b_.lanes), word, DType::U32);
  x = number < 2 ? b_.CreateShl(x, 8) : b_.CreateLShr(x, 8 * ((number / 2) - 1));
  x = b_.CreateAnd(x, 0xF << bitOfNibble(number));
  x = b_.CreateOr(x, (kExponentBias + exponentOfNibble(number)) << kMantissaBits);
  x = b_.CreateBitCast(x, b_.vectorOf(DType::F32, b_.lanes));
  const std::optional<size_t> scale = decoding_.exactScale();
  return scale ? emitPointwise(b_, Op::MulAdd, DType::F32,
                               {x, parameters_[*scale][number], offsets_[number]})
               : b_.CreateFAdd(x, offsets_[number]);
}

Value* Decoder::floats(Value* step, int64_t number) {
  Value* x = decoding_.has_nibbles
                 ? nibbles(step, number)
                 : emitCast(b_, b_.load(step, decoding_.codes, number * b_.lanes, b_.lanes),
                            decoding_.codes, DType::F32);
  for (size_t i = 0; i < cursors_.size(); ++i) {
    const auto& [op, parameter, rounding] = decoding_.adjustments[i];
    if (i >= merged_) x = emitPointwise(b_, op, DType::F32, {x, parameters_[i][number]});
    // The last rounding may be the one that makes the Dot's factor.
    if (i + 1 < cursors_.size() || rounding != b_.dot.right)
      x = emitCast(b_, emitCast(b_, x, DType::F32, rounding), rounding, DType::F32);
  }
  return x;
}

Value* Decoder::weights(Value* step, int64_t vector) {
  if (b_.dot.group == 1) return floats(step, vector);
  Value* first = floats(step, 2 * vector);
  Value* second = floats(step, (2 * vector) + 1);
  if (!b_.dot.narrowing.empty())
    return b_.callIntrinsic(b_.dot.narrowing, b_.factorType(), {second, first});
  Value* both =
      b_.CreateShuffleVector(first, second, llvm::createSequentialMask(0, 2 * b_.lanes, 0));
  return emitCast(b_, both, DType::F32, b_.dot.right);
}

}  // namespace weft::cpu
