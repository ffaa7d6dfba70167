#include <regex>

#include "targets/cpu/llvm/compiler.h"
#include "tests/codegen/kernels.h"
#include "tests/targets/cpu/processors.h"

namespace weft::testing {
namespace {

struct Machine {
  cpu::Processor target;
  /// A fused multiply-add on whole vectors.
  const char* instruction;
};

class Assembly : public ::testing::TestWithParam<Machine> {};

TEST_P(Assembly, MathsIsInlineAndFillsTheVectors) {
  const Kernel kernel =
      kernelOf({64, 100}, [](Expr x) { return softmax(erf(log(x)) * tanh(x), 1); });
  const std::string assembly = cpu::assemblyOf(kernel, GetParam().target);
  EXPECT_TRUE(std::regex_search(assembly, std::regex(GetParam().instruction))) << assembly;
  EXPECT_FALSE(std::regex_search(assembly, std::regex(R"(\t(callq|bl)\t)"))) << assembly;
}

TEST_P(Assembly, EveryKindOfAccessCompilesForEveryType) {
  for (const DType type :
       {DType::Bool, DType::I8, DType::F16, DType::BF16, DType::I64, DType::F64}) {
    const Kernel kernel = kernelOf({64, 64}, [&](Expr x) {
      const Expr source = view(x, Layout::rowMajor({32, 32}), type);
      const Expr padded =
          pad(source.permute(Ints{1, 0}), source.constant(1), Ints{64, 64}, Ints{1, 2});
      const std::array indices{Index{sin(x).to(DType::I64), {32, 1}}};
      return where(x > 0, padded, gather(source, {{64, 64}, {0, 0}}, indices));
    });
    EXPECT_NE(cpu::assemblyOf(kernel, GetParam().target).find("weft_kernel:"), std::string::npos);
  }
}

TEST_P(Assembly, ATileKeepsItsSumsInRegisters) {
  const cpu::Processor& target = GetParam().target;
  const cpu::Tile tile{.vectors = target.vectorRegisters() == 16 ? 2 : 4};
  const std::string assembly = cpu::assemblyOf(tile, target);
  EXPECT_TRUE(std::regex_search(assembly, std::regex(GetParam().instruction))) << assembly;
  EXPECT_FALSE(std::regex_search(assembly, std::regex(R"([yz]mm\d+, -?\d*\(%rsp|str\tq\d+, \[sp)")))
      << assembly;
}

INSTANTIATE_TEST_SUITE_P(Targets, Assembly,
                         ::testing::Values(Machine{{"x86_64-linux-gnu", "haswell",
                                                    "+avx,+avx2,+fma,+f16c"},
                                                   R"(vfmadd\d+ps.*%ymm)"},
                                           Machine{x86("+avx,+avx2,+avx512f,+avx512bw,+avx512vl"),
                                                   R"(vfmadd\d+ps.*%zmm)"},
                                           Machine{arm("+neon"), R"(fmla\tv\d+\.4s)"}));

}  // namespace
}  // namespace weft::testing
