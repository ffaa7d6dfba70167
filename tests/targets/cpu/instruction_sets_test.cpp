// Generated code, run for each instruction set.

#include <random>

#include "targets/cpu/llvm/compiler.h"
#include "targets/cpu/tiles/nibbles.h"
#include "targets/cpu/tiles/packing.h"
#include "tests/codegen/kernels.h"
#include "tests/targets/cpu/machine.h"
#include "tests/targets/cpu/processors.h"

namespace weft::testing {
namespace {

using Bytes = std::vector<std::byte>;

struct InstructionSet {
  const char* name;
  cpu::Processor processor;
  /// What has to multiply bfloat16, and signed bytes.
  const char* for_pairs;
  const char* for_bytes;
};

Bytes encoded(const std::vector<int>& numbers, DType type) {
  Bytes bytes;
  for (const int number : numbers) {
    uint32_t bits = isFloat(type) ? std::bit_cast<uint32_t>(static_cast<float>(number)) : number;
    if (type == DType::BF16) bits >>= 16U;
    for (int64_t i = 0; i < byteSize(type); ++i)
      bytes.push_back(static_cast<std::byte>(bits >> (8 * i)));
  }
  return bytes;
}

class InstructionSets : public ::testing::TestWithParam<InstructionSet> {
 protected:
  static constexpr int64_t kDepth = 24;

  void SetUp() override {
    if (!TestMachine::canRun(processor)) GTEST_SKIP() << "this processor lacks it";
  }

  std::vector<int> numbers(int64_t count, int low, int high) {
    std::vector<int> values(count);
    for (int& value : values) value = std::uniform_int_distribution(low, high)(random);
    return values;
  }

  cpu::Tile tileFor(DType left, DType right) const {
    return {cpu::dotFor(left, right, processor).left, right,
            processor.vectorRegisters() == 16 ? 2 : 4};
  }
  int64_t widthOf(const cpu::Tile& tile) const {
    return int64_t{tile.vectors} * processor.vectorBytes() / 4;
  }

  /// Of numbers over columns and depth.
  Bytes panelOf(const cpu::Tile& tile, const std::vector<int>& right, DType type) const {
    Bytes panel(right.size() * byteSize(type));
    Ints lines;
    cpu::listOffsets({{widthOf(tile)}, {kDepth}}, {0, widthOf(tile)}, lines);
    cpu::pack({panel.data(), widthOf(tile), kDepth, 8 * byteSize(type), tile.dot(processor).group},
              encoded(right, type).data(), lines, identityOrder(kDepth));
    return panel;
  }

  /// `work` has what is particular to the right factor, which stands for the numbers `right`.
  void expectProduct(const cpu::Tile& tile, cpu::TileWork work, const std::vector<int>& left,
                     const std::vector<int>& right) {
    const cpu::Dot& dot = tile.dot(processor);
    const int64_t rows = std::ssize(left) / kDepth;
    const int64_t width = widthOf(tile);
    const std::byte* first = machine.put<std::byte>(encoded(left, dot.left));
    std::vector<const std::byte*> starts;
    std::vector<int32_t> row_starts;
    for (int64_t row = 0; row < rows; ++row) {
      starts.push_back(first + (row * kDepth * byteSize(dot.left)));
      row_starts.push_back(-128 * std::reduce(&left[row * kDepth], &left[row * kDepth] + kDepth));
    }
    int32_t* result = machine.put<int32_t>(std::vector<int32_t>(rows * width));
    work.left = machine.put<const std::byte*>(starts);
    work.rows = rows;
    work.run_steps = kDepth / dot.group;
    work.left_step = 4;
    work.result = reinterpret_cast<std::byte*>(result);
    work.result_stride = 4 * width;
    work.columns = width;
    work.row_starts = machine.put<int32_t>(row_starts);
    machine.run(cpu::objectOf(tile, processor), machine.put<cpu::TileWork>({&work, 1}));

    const std::vector<int32_t> sums = machine.get(result, rows * width);
    for (int64_t i = 0; i < rows * width; ++i) {
      const int* row = &left[i / width * kDepth];
      const int sum = std::inner_product(row, row + kDepth, &right[i % width * kDepth], 0);
      ASSERT_EQ(isFloat(dot.left) ? static_cast<int>(std::bit_cast<float>(sums[i])) : sums[i], sum)
          << toString(tile) << ", at " << i;
    }
  }

  const cpu::Processor& processor = GetParam().processor;
  TestMachine machine{processor};
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed,cert-msc51-cpp)
};

TEST_P(InstructionSets, TheFeaturesChooseTheInstructions) {
  const auto assembly = [&](DType type) { return cpu::assemblyOf(tileFor(type, type), processor); };
  EXPECT_NE(assembly(DType::BF16).find(GetParam().for_pairs), std::string::npos);
  EXPECT_NE(assembly(DType::I8).find(GetParam().for_bytes), std::string::npos);
}

TEST_P(InstructionSets, TilesMultiply) {
  using enum DType;
  for (const auto& [left, right] : {std::pair{F32, F32}, {BF16, BF16}, {I8, I8}, {U8, I8}}) {
    const cpu::Tile tile = tileFor(left, right);
    const std::vector<int> weights = numbers(widthOf(tile) * kDepth, -128, 127);
    Bytes panel = panelOf(tile, weights, right);
    for (std::byte& element : panel)
      element ^= std::byte(tile.dot(processor).biases_right ? 128 : 0);
    const int least = left == U8 ? 0 : -128;
    expectProduct(tile, {.panel = machine.put<std::byte>(panel)},
                  numbers(11 * kDepth, least, least + 255), weights);
  }
}

TEST_P(InstructionSets, TilesWidenCodes) {
  for (const bool has_nibbles : {false, true}) {
    cpu::Tile tile = tileFor(DType::BF16, DType::BF16);
    tile.decoding = {DType::I8,
                     {{Op::Sub, DType::I8, DType::F32}, {Op::Mul, DType::BF16, DType::BF16}},
                     has_nibbles};
    const int64_t width = widthOf(tile);
    std::vector<int> weights = numbers(width * kDepth, -8, 7);
    const std::vector<int> zeros = numbers(width, -8, 7);
    const std::vector<int> scales = numbers(width, -200, 200);
    const Bytes codes = panelOf(tile, weights, DType::I8);
    Bytes panel = codes;
    const cpu::NibbleFormat format{width / tile.vectors, tile.vectors * tile.dot(processor).group,
                                   -8};
    if (has_nibbles) format.squeeze(codes, panel.data());
    for (int64_t i = 0; i < width * kDepth; ++i) {
      // To eight bits, with ties to even.
      int exponent = 0;
      const double fraction =
          std::frexp((weights[i] - zeros[i / kDepth]) * scales[i / kDepth], &exponent);
      weights[i] = static_cast<int>(std::ldexp(std::nearbyint(fraction * 256), exponent - 8));
    }
    const cpu::TileWork work{.panel = machine.put<std::byte>(panel),
                             .parameters = {machine.put<std::byte>(encoded(zeros, DType::I8)),
                                            machine.put<std::byte>(encoded(scales, DType::BF16))},
                             .least_code = format.least};
    expectProduct(tile, work, numbers(2 * kDepth, -9, 9), weights);
  }
}

TEST_P(InstructionSets, ThinTilesScoreAndWeigh) {
  using enum cpu::ThinTile::Pass;
  constexpr int64_t kKeys = 7;
  constexpr int64_t kFeatures = 77;
  constexpr int64_t kStride = 80;
  const int64_t rows = cpu::ThinTile::mostRows(processor) - 1;
  const std::vector<int> keys = numbers(kKeys * kFeatures, -3, 3);
  std::vector<float> vectors(rows * kStride);
  std::vector<float> scores(rows * kStride);
  for (int64_t row = 0; row < rows; ++row)
    std::ranges::copy(numbers(kFeatures, -3, 3), &vectors[row * kStride]);
  const cpu::ThinWork work{machine.put<std::byte>(encoded(keys, DType::BF16)),
                           2 * kFeatures,
                           kKeys,
                           machine.put(std::as_bytes(std::span(vectors))),
                           4 * kStride,
                           machine.put(std::as_bytes(std::span(scores))),
                           4 * kStride};
  for (const auto pass : {Score, Weigh}) {
    machine.run(cpu::objectOf(cpu::ThinTile{pass, DType::BF16, kFeatures, rows}, processor),
                machine.put<cpu::ThinWork>({&work, 1}));
    for (int64_t i = 0; i < rows * std::ssize(keys); ++i) {
      const int64_t start = i / std::ssize(keys) * kStride;
      float& score = scores[start + (i / kFeatures % kKeys)];
      float& feature = vectors[start + (i % kFeatures)];
      const auto key = static_cast<float>(keys[i % std::ssize(keys)]);
      pass == Score ? score += feature* key : feature += score * key;
    }
  }
  EXPECT_EQ(machine.get(reinterpret_cast<const float*>(work.vectors), vectors.size()), vectors);
}

TEST_P(InstructionSets, AKernelComputesASoftmax) {
  constexpr int64_t kRows = 5;
  constexpr int64_t kColumns = 37;
  Graph graph;
  const Expr x(graph, graph.add(Op::Input, DType::BF16, Ints{kRows, kColumns}, {}, Ints{0}));
  const Expr y = softmax(x.to(DType::F32), 1);
  const LoopNest nest = buildLoopNest(graph, schedule(graph, std::array{y.id()}).steps[0].group);

  const std::vector<int> scores = numbers(kRows * kColumns, -5, 5);
  float* result = machine.put<float>(std::vector<float>(scores.size()));
  std::vector<std::byte*> addresses(graph.size(), reinterpret_cast<std::byte*>(result));
  addresses[x.id()] = machine.put<std::byte>(encoded(scores, DType::BF16));
  const cpu::Slice slice{.end_item = kRows,
                         .row_end = kColumns,
                         .rows = machine.put<std::byte>(Bytes(4096)),
                         .row_bytes = 1024};
  machine.run(cpu::objectOf(nest.kernel, processor),
              machine.put<int64_t>(nest.arguments.bound(addresses, {})),
              machine.put<cpu::Slice>({&slice, 1}));

  const std::vector<float> shares = machine.get(result, scores.size());
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    double total = 0;
    for (const int score : std::span(scores).subspan(i / kColumns * kColumns, kColumns))
      total += std::exp(score);
    ASSERT_NEAR(shares[i] * total / std::exp(scores[i]), 1, 1e-6) << i;
  }
}

const std::string kAvx2 = "+avx,+avx2,+fma,+f16c";
const std::string kAvx512 = kAvx2 + ",+avx512f,+avx512bw,+avx512vl,+avx512dq";

INSTANTIATE_TEST_SUITE_P(
    Each, InstructionSets,
    ::testing::Values(InstructionSet{"Sse2", x86("+sse2"), "mulps", "pmuludq"},
                      InstructionSet{"Avx2", x86(kAvx2), "vfmadd", "vpmaddwd"},
                      InstructionSet{"AvxVnni", x86(kAvx2 + ",+avxvnni"), "vfmadd", "vpdpbusd"},
                      InstructionSet{"Avx512", x86(kAvx512), "vfmadd", "vpmaddwd"},
                      InstructionSet{"Avx512Bf16", x86(kAvx512 + ",+avx512vnni,+avx512bf16"),
                                     "vdpbf16ps", "vpdpbusd"},
                      InstructionSet{"Neon", arm("+neon"), "fmla", "mla"},
                      InstructionSet{"NeonDots", arm("+neon,+dotprod,+i8mm,+bf16"), "bfdot",
                                     "sdot"}),
    [](const auto& set) { return set.param.name; });

TEST(ArmFeatures, ComeFromWhatLinuxReports) {
  EXPECT_EQ(cpu::dotFeaturesOfArm(0x100000, 0), "-bf16,+dotprod,-i8mm");
  EXPECT_EQ(cpu::dotFeaturesOfArm(0xFFFFF, 0x6000), "+bf16,-dotprod,+i8mm");
}

}  // namespace
}  // namespace weft::testing
