#include "targets/cuda/source/arithmetic.h"

#include <bit>
#include <cmath>

#include "support/error.h"
#include "targets/cuda/source/text.h"

namespace weft::cuda {
namespace {

using Operands = std::span<const std::string>;

std::string call(std::string_view function, Operands operands) {
  std::string text(function);
  for (size_t i = 0; i < operands.size(); ++i) text += (i == 0 ? "(" : ", ") + operands[i];
  return text + ')';
}

const char* symbolOf(Op op) {
  switch (op) {
    case Op::Add: return " + ";
    case Op::Sub: return " - ";
    case Op::Mul: return " * ";
    case Op::Div: return " / ";
    case Op::And: return " & ";
    case Op::Or: return " | ";
    case Op::Xor: return " ^ ";
    case Op::Equal: return " == ";
    case Op::NotEqual: return " != ";
    case Op::Less: return " < ";
    case Op::LessEqual: return " <= ";
    default: return nullptr;
  }
}

std::string mathFunctionOf(Op op) {
  switch (op) {
    case Op::Abs: return "fabs";
    case Op::Floor: return "floor";
    case Op::Ceil: return "ceil";
    case Op::Trunc: return "trunc";
    case Op::Round: return "rint";
    case Op::Sqrt: return "sqrt";
    case Op::Exp: return "exp";
    case Op::Expm1: return "expm1";
    case Op::Log: return "log";
    case Op::Log2: return "log2";
    case Op::Log10: return "log10";
    case Op::Log1p: return "log1p";
    case Op::Sin: return "sin";
    case Op::Cos: return "cos";
    case Op::Atan: return "atan";
    case Op::Tanh: return "tanh";
    case Op::Erf: return "erf";
    case Op::Rem: return "fmod";
    case Op::Pow: return "pow";
    case Op::CopySign: return "copysign";
    case Op::MulAdd: return "fma";
    default: throw InternalError(std::string(nameOf(op)) + " is not defined on floats");
  }
}

std::string onFloats(Op op, DType type, Operands operands) {
  if (op == Op::Neg) return "(-" + operands[0] + ')';
  if (const char* symbol = symbolOf(op)) return join('(', operands[0], symbol, operands[1], ')');
  return call(mathFunctionOf(op) + (type == DType::F32 ? "f" : ""), operands);
}

/// Signed numbers wrap around, by way of unsigned ones.
std::string wrapping(DType type, const std::string& x, const char* symbol, const std::string& y) {
  const char* word = byteSize(type) == 8 ? "(u64)" : "(u32)";
  return join('(', typeName(type), ")(", word, x, symbol, word, y,
              type == DType::Bool ? " & 1)" : ")");
}

std::string onIntegers(Op op, DType type, Operands operands) {
  const std::string& x = operands.front();
  const std::string& y = operands.back();
  const auto helper = [&](const char* name) {
    return call(join(name, '<', typeName(type), '>'), operands);
  };
  if (type == DType::Bool && op == Op::Add) op = Op::Or;
  switch (op) {
    case Op::Neg: return wrapping(type, "0", " - ", x);
    case Op::Abs: return join('(', x, " < 0 ? ", wrapping(type, "0", " - ", x), " : ", x, ')');
    case Op::Not: return join('(', typeName(type), type == DType::Bool ? ")!" : ")~", x);
    case Op::MulAdd:
      return onIntegers(Op::Add, type, std::array{wrapping(type, x, " * ", operands[1]), y});
    case Op::Div: return helper("quotient");
    case Op::Rem: return helper("residue");
    case Op::ShiftLeft: return helper("shiftLeft");
    case Op::ShiftRight: return helper("shiftRight");
    case Op::RandomBits: return call("randomBits", operands);
    default: break;
  }
  const char* symbol = symbolOf(op);
  if (symbol == nullptr)
    throw InternalError(std::string(nameOf(op)) + " is not defined on integers");
  return isComparison(op) ? join('(', x, symbol, y, ')') : wrapping(type, x, symbol, y);
}

std::string printDouble(double value) {
  if (std::isfinite(value)) return join('(', std::hexfloat, value, ')');
  return join("asBits<f64>(", std::bit_cast<uint64_t>(value), "ULL)");
}

}  // namespace

std::string_view typeName(DType type) { return type == DType::Bool ? "u8" : nameOf(type); }

std::string printCast(const std::string& value, DType from, DType to) {
  if (from == to) return value;
  if (isNarrowFloat(from)) {
    const char* widen = from == DType::F16 ? "__nv_half2float(" : "widenBrain(";
    return printCast(widen + value + ')', DType::F32, to);
  }
  if (isNarrowFloat(to)) {
    const char* narrow = to == DType::F16 ? "__nv_float2half_rn(" : "narrowBrain(";
    return narrow + printCast(value, from, DType::F32) + ')';
  }
  if (to == DType::Bool) return join('(', value, " != 0)");
  // Small types wrap around, as they do in eager, by way of a wider signed one.
  const char* between = "";
  if (isFloat(from) && !isFloat(to) && byteSize(to) < 8) {
    between = to == DType::U32 || (to == DType::U8 && from == DType::F64) ? "(i64)" : "(i32)";
  }
  return join('(', typeName(to), ')', between, value);
}

std::string printPointwise(Op op, DType type, Operands operands) {
  if (op == Op::Select) return join('(', operands[0], " ? ", operands[1], " : ", operands[2], ')');
  if (op == Op::Max || op == Op::Min) {
    return call(join(op == Op::Max ? "larger<" : "smaller<", typeName(type), '>'), operands);
  }
  return isFloat(type) ? onFloats(op, type, operands) : onIntegers(op, type, operands);
}

std::string printScalar(DType type, const std::string& bits) {
  return isFloat(type) ? printCast("asBits<f64>(" + bits + ')', DType::F64, type)
                       : printCast(bits, DType::I64, type);
}

std::string printConstant(DType type, int64_t bits) {
  return isFloat(type) ? printCast(printDouble(std::bit_cast<double>(bits)), DType::F64, type)
                       : printCast(join(static_cast<uint64_t>(bits), "ULL"), DType::U64, type);
}

std::string printIdentity(Op combiner, DType type) {
  const bool is_extreme = combiner == Op::Max || combiner == Op::Min;
  if (isFloat(type)) {
    const double extreme = combiner == Op::Max ? -HUGE_VAL : HUGE_VAL;
    const double neutral = combiner == Op::Mul ? 1 : 0;
    return printConstant(type, std::bit_cast<int64_t>(is_extreme ? extreme : neutral));
  }
  if (!is_extreme) return printConstant(type, combiner == Op::Mul ? 1 : 0);
  const int64_t least = isSignedInteger(type) ? int64_t{-1} << ((8 * byteSize(type)) - 1) : 0;
  return printConstant(type, combiner == Op::Max ? least : ~least);
}

std::string printCombiner(Op combiner, DType type) {
  const DType wide = mathType(type);
  const std::string total = printPointwise(
      combiner, wide, std::array{printCast("x", type, wide), printCast("y", type, wide)});
  const std::string_view name = typeName(type);
  return join("[](", name, " x, ", name, " y) -> ", name, " { return ",
              printCast(total, wide, type), "; }");
}

std::string printAtomicUpdate(Op combiner, DType type, const std::string& element,
                              const std::string& value) {
  const char* word = byteSize(type) == 8 ? "u64" : "u32";
  if (combiner == Op::Add && byteSize(type) >= 4) {
    const std::string_view added = isFloat(type) ? typeName(type) : word;
    return join("atomicAdd((", added, "*)&", element, ", (", added, ')', value, ");");
  }
  return join("combineAtomically<", word, ", ", typeName(type), ">(&", element, ", ", value, ", ",
              printCombiner(combiner, type), ");");
}

}  // namespace weft::cuda
