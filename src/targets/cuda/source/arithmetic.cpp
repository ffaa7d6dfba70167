#include "targets/cuda/source/arithmetic.h"

#include <locale>

#include "codegen/kernel.h"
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

/// Most primitives that take only floats are named after the C library's functions.
std::string mathFunctionOf(Op op) {
  if (op == Op::Abs) return "fabs";
  if (op == Op::Round) return "rint";
  if (op == Op::Rem) return "fmod";
  if (op == Op::MulAdd) return "fma";
  std::string name(nameOf(op));
  if (!has(op, trait::kFloatsOnly)) throw InternalError(name + " is not defined on floats");
  for (char& letter : name) letter = std::tolower(letter, std::locale::classic());
  return name;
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
  if (const DType step = firstStepOfCast(from, to); step != to) {
    return printCast(printCast(value, from, step), step, to);
  }
  if (isFloat8(from)) return join(from == DType::F8E4M3 ? "widenE4M3(" : "widenE5M2(", value, ')');
  if (isNarrowFloat(from))
    return join(from == DType::F16 ? "__nv_half2float(" : "widenBFloat16(", value, ')');
  if (isNarrowFloat(to))
    return join(to == DType::F16 ? "__nv_float2half_rn(" : "narrowBFloat16(", value, ')');
  return to == DType::Bool ? join('(', value, " != 0)") : join('(', typeName(to), ')', value);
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
  return printConstant(type, identityOf(combiner, type));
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
