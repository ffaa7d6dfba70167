#include "targets/cpu/llvm/arithmetic.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/PatternMatch.h>

#include <array>

#include "codegen/kernel.h"

namespace weft::cpu {
namespace {

namespace intrinsic = llvm::Intrinsic;
namespace pattern = llvm::PatternMatch;

constexpr int32_t kUpperHalf = -0x10000;

Value* integerLike(Value* like, int64_t value) {
  return llvm::ConstantInt::getSigned(like->getType(), value);
}

Value* isNan(Builder& b, Value* x) { return b.CreateFCmpUNO(x, x); }

/// Whether a float, or its bits, can be seen to be a BF16 already. A maximum of such is one too.
bool isUpperHalf(Value* x, int reach = 8) {
  using namespace pattern;
  Value* first = nullptr;
  Value* second = nullptr;
  const llvm::APInt* bits = nullptr;
  const llvm::APFloat* number = nullptr;
  if (reach == 0 || x->getType()->getScalarSizeInBits() != 32) return false;
  if (match(x, m_APFloat(number))) return number->bitcastToAPInt().countr_zero() >= 16;
  if (match(x, m_APInt(bits)) || match(x, m_And(m_Value(), m_APInt(bits))))
    return bits->countr_zero() >= 16;
  if (match(x, m_Select(m_Value(), m_Value(first), m_Value(second))))
    return isUpperHalf(first, reach - 1) && isUpperHalf(second, reach - 1);
  if (!match(x, m_BitCast(m_Value(first)))) first = llvm::getSplatValue(x);
  return first != nullptr ? isUpperHalf(first, reach - 1)
                          : match(x, m_Shl(m_Value(), m_SpecificInt(16)));
}

Value* widenToFloat(Builder& b, Value* bits, DType from) {
  Type* floats = Builder::shapedLike(b.getFloatTy(), bits);
  if (from == DType::F16) {
    return b.CreateFPExt(b.CreateBitCast(bits, Builder::shapedLike(b.getHalfTy(), bits)), floats);
  }
  // What has just been rounded is still there in full.
  if (Value* rounded = nullptr;
      match(bits, pattern::m_Trunc(
                      pattern::m_LShr(pattern::m_Value(rounded), pattern::m_SpecificInt(16)))) &&
      isUpperHalf(rounded)) {
    return b.CreateBitCast(rounded, floats);
  }
  Value* word = b.CreateZExt(bits, Builder::shapedLike(b.getInt32Ty(), bits));
  return b.CreateBitCast(b.CreateShl(word, 16), floats);
}

/// E5M2 is the upper half of an F16. E4M3 is one too, once its exponent has been moved down, but
/// for a factor and its one NaN.
Value* widenFloat8(Builder& b, Value* byte, DType from) {
  Value* bits = b.CreateSExt(byte, Builder::shapedLike(b.getInt16Ty(), byte));
  if (from == DType::F8E5M2) return widenToFloat(b, b.CreateShl(bits, 8), DType::F16);
  Value* moved = b.CreateShl(bits, 7);
  // Only the NaN carries into the exponent's new bit.
  Value* carry =
      b.CreateAnd(b.CreateAdd(b.CreateAnd(moved, 0x3F80), integerLike(bits, 0x80)), 0x4000);
  Value* wide = widenToFloat(b, b.CreateOr(b.CreateAnd(moved, 0xBF80), carry), DType::F16);
  return b.CreateFMul(wide, llvm::ConstantFP::get(wide->getType(), 256));
}

/// Rounds to nearest, ties to even.
Value* narrowFromFloat(Builder& b, Value* x, DType to) {
  Type* halves = Builder::shapedLike(b.getInt16Ty(), x);
  if (to == DType::F16) {
    return b.CreateBitCast(b.CreateFPTrunc(x, Builder::shapedLike(b.getHalfTy(), x)), halves);
  }
  Value* word = b.CreateBitCast(x, Builder::shapedLike(b.getInt32Ty(), x));
  if (!isUpperHalf(x)) {
    Value* nudge = b.CreateAdd(b.CreateAnd(b.CreateLShr(word, 16), 1), integerLike(word, 0x7FFF));
    Value* rounded = b.CreateAnd(b.CreateAdd(word, nudge), integerLike(word, kUpperHalf));
    word = b.CreateSelect(isNan(b, x), integerLike(word, 0x7FC00000), rounded);
  }
  return b.CreateTrunc(b.CreateLShr(word, 16), halves);
}

/// Threefry-2x32 with 20 rounds (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3").
/// It needs only 32-bit additions, rotations and exclusive ors, which every vector unit has.
Value* threefry(Builder& b, Value* counter, Value* key) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  Type* words = Builder::shapedLike(b.getInt32Ty(), counter);
  const auto low = [&](Value* pair) { return b.CreateTrunc(pair, words); };
  const auto high = [&](Value* pair) { return low(b.CreateLShr(pair, 32)); };
  std::array<Value*, 3> keys{low(key), high(key), nullptr};
  keys[2] = b.CreateXor(b.CreateXor(keys[0], keys[1]), 0x1BD11BDA);

  Value* x = b.CreateAdd(low(counter), keys[0]);
  Value* y = b.CreateAdd(high(counter), keys[1]);
  for (int round = 0; round < 20; ++round) {
    x = b.CreateAdd(x, y);
    y = b.CreateIntrinsic(intrinsic::fshl, {words}, {y, y, integerLike(y, kRotations[round % 8])});
    y = b.CreateXor(y, x);
    if (round % 4 != 3) continue;
    const int injection = (round / 4) + 1;
    x = b.CreateAdd(x, keys[injection % 3]);
    y = b.CreateAdd(y, b.CreateAdd(keys[(injection + 1) % 3], integerLike(y, injection)));
  }
  Type* pairs = counter->getType();
  return b.CreateOr(b.CreateZExt(x, pairs), b.CreateShl(b.CreateZExt(y, pairs), 32));
}

/// The two divisors that can trap, 0 and -1, are replaced by 1.
Value* divideIntegers(Builder& b, Op op, bool is_signed, Value* x, Value* y) {
  Value* one = integerLike(y, 1);
  Value* divisor = b.CreateSelect(b.CreateIsNull(y), one, y);
  if (!is_signed) return op == Op::Div ? b.CreateUDiv(x, divisor) : b.CreateURem(x, divisor);
  Value* negates = b.CreateICmpEQ(y, integerLike(y, -1));
  divisor = b.CreateSelect(negates, one, divisor);
  if (op == Op::Rem) return b.CreateSRem(x, divisor);
  return b.CreateSelect(negates, b.CreateNeg(x), b.CreateSDiv(x, divisor));
}

/// As in eager, a negative or oversized count shifts everything out.
Value* shift(Builder& b, Op op, bool is_signed, Value* x, Value* count) {
  Value* most = integerLike(x, x->getType()->getScalarSizeInBits() - 1);
  Value* bounded = b.CreateBinaryIntrinsic(intrinsic::umin, count, most);
  if (op == Op::ShiftRight && is_signed) return b.CreateAShr(x, bounded);
  Value* shifted = op == Op::ShiftLeft ? b.CreateShl(x, bounded) : b.CreateLShr(x, bounded);
  return b.CreateSelect(b.CreateICmpULE(count, most), shifted, integerLike(x, 0));
}

Value* onIntegers(Builder& b, Op op, DType type, llvm::ArrayRef<Value*> operands) {
  const bool is_signed = isSignedInteger(type);
  const bool is_bool = type == DType::Bool;
  Value* x = operands.front();
  Value* y = operands.back();
  switch (op) {
    case Op::Neg: return b.CreateNeg(x);
    case Op::Abs: return is_signed ? b.CreateBinaryIntrinsic(intrinsic::abs, x, b.getFalse()) : x;
    case Op::Not: return b.CreateNot(x);
    case Op::Add: return is_bool ? b.CreateOr(x, y) : b.CreateAdd(x, y);
    case Op::Sub: return b.CreateSub(x, y);
    case Op::Mul: return is_bool ? b.CreateAnd(x, y) : b.CreateMul(x, y);
    case Op::MulAdd:
      return onIntegers(b, Op::Add, type, {onIntegers(b, Op::Mul, type, {x, operands[1]}), y});
    case Op::Div:
    case Op::Rem: return divideIntegers(b, op, is_signed, x, y);
    case Op::Max:
      if (is_bool) return b.CreateOr(x, y);
      return b.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, x, y);
    case Op::Min:
      if (is_bool) return b.CreateAnd(x, y);
      return b.CreateBinaryIntrinsic(is_signed ? intrinsic::smin : intrinsic::umin, x, y);
    case Op::And: return b.CreateAnd(x, y);
    case Op::Or: return b.CreateOr(x, y);
    case Op::Xor: return b.CreateXor(x, y);
    case Op::ShiftLeft:
    case Op::ShiftRight: return shift(b, op, is_signed, x, y);
    case Op::Equal: return b.CreateICmpEQ(x, y);
    case Op::NotEqual: return b.CreateICmpNE(x, y);
    case Op::Less: return is_signed ? b.CreateICmpSLT(x, y) : b.CreateICmpULT(x, y);
    case Op::LessEqual: return is_signed ? b.CreateICmpSLE(x, y) : b.CreateICmpULE(x, y);
    case Op::RandomBits: return threefry(b, x, y);
    default: throw InternalError(std::string(nameOf(op)) + " is not defined on integers");
  }
}

Value* onFloats(Builder& b, Op op, llvm::ArrayRef<Value*> operands) {
  Value* x = operands.front();
  Value* y = operands.back();
  switch (op) {
    case Op::Neg: return b.CreateFNeg(x);
    case Op::Abs: return b.CreateUnaryIntrinsic(intrinsic::fabs, x);
    case Op::Floor: return b.CreateUnaryIntrinsic(intrinsic::floor, x);
    case Op::Ceil: return b.CreateUnaryIntrinsic(intrinsic::ceil, x);
    case Op::Trunc: return b.CreateUnaryIntrinsic(intrinsic::trunc, x);
    case Op::Round: return b.CreateUnaryIntrinsic(intrinsic::nearbyint, x);
    case Op::Sqrt: return b.CreateUnaryIntrinsic(intrinsic::sqrt, x);
    case Op::Add: return b.CreateFAdd(x, y);
    case Op::Sub: return b.CreateFSub(x, y);
    case Op::Mul: return b.CreateFMul(x, y);
    case Op::Div: return b.CreateFDiv(x, y);
    case Op::MulAdd: return b.CreateIntrinsic(intrinsic::fmuladd, {x->getType()}, operands);
    case Op::Rem: return b.callPerLane("fmod", operands);
    case Op::Pow: return emitPow(b, x, y);
    // The inner choice is one instruction, and a bound's NaN is looked for outside the loop.
    case Op::Max:
      return b.CreateSelect(isNan(b, y), y, b.CreateSelect(b.CreateFCmpOLT(x, y), y, x));
    case Op::Min:
      return b.CreateSelect(isNan(b, y), y, b.CreateSelect(b.CreateFCmpOGT(x, y), y, x));
    case Op::CopySign: return b.CreateBinaryIntrinsic(intrinsic::copysign, x, y);
    case Op::Equal: return b.CreateFCmpOEQ(x, y);
    case Op::NotEqual: return b.CreateFCmpUNE(x, y);
    case Op::Less: return b.CreateFCmpOLT(x, y);
    case Op::LessEqual: return b.CreateFCmpOLE(x, y);
    default: return emitElementary(b, op, x);
  }
}

}  // namespace

Value* emitCast(Builder& b, Value* value, DType from, DType to) {
  if (from == to) return value;
  if (const DType step = firstStepOfCast(from, to); step != to) {
    return emitCast(b, emitCast(b, value, from, step), step, to);
  }
  if (isFloat8(from)) return widenFloat8(b, value, from);
  if (isNarrowFloat(from)) return widenToFloat(b, value, from);
  if (isNarrowFloat(to)) return narrowFromFloat(b, value, to);

  Type* target = Builder::shapedLike(b.registerType(to), value);
  if (isFloat(from)) {
    if (to == DType::Bool)
      return b.CreateFCmpUNE(value, llvm::ConstantFP::getZero(value->getType()));
    if (isFloat(to)) return b.CreateFPCast(value, target);
    return b.CreateFreeze(to == DType::U64 ? b.CreateFPToUI(value, target)
                                           : b.CreateFPToSI(value, target));
  }
  if (to == DType::Bool) return b.CreateIsNotNull(value);
  if (!isFloat(to)) return b.CreateIntCast(value, target, isSignedInteger(from));
  return isSignedInteger(from) ? b.CreateSIToFP(value, target) : b.CreateUIToFP(value, target);
}

Value* emitPointwise(Builder& builder, Op op, DType type, llvm::ArrayRef<Value*> operands) {
  return isFloat(type) ? onFloats(builder, op, operands) : onIntegers(builder, op, type, operands);
}

Value* emitNumber(Builder& builder, DType type, Value* bits) {
  if (!isFloat(type)) return emitCast(builder, bits, DType::I64, type);
  return emitCast(builder, builder.CreateBitCast(bits, builder.getDoubleTy()), DType::F64, type);
}

}  // namespace weft::cpu
