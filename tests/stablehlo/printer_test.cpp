// Which operations a graph becomes. The tests in tests/targets/pjrt/ run them.

#include <numeric>
#include <random>
#include <regex>

#include "ir/contraction.h"
#include "ir/convolution.h"
#include "ir/parser.h"
#include "stablehlo/cells.h"
#include "stablehlo/module.h"
#include "stablehlo/segments.h"
#include "tests/ir/formulas.h"

namespace weft::testing {
namespace {

stablehlo::Program programFor(Expr output) {
  stablehlo::Program program{output.graph(), {}, {output.id()}};
  for (NodeId id = 0; id < output.graph().size(); ++id) {
    if (output.graph()[id].op == Op::Input)
      program.arguments.push_back({id, {output.graph()[id].type, output.graph().sizes(id)}});
  }
  return program;
}

/// Those of the function itself, in order, but for the ones that cost nothing.
std::string operationsOf(Expr output) {
  const std::string text = stablehlo::print(programFor(output)).body;
  const std::regex operation(R"((^|\n)    %[^=]*= "stablehlo\.(?!constant|reshape)(\w+))");
  std::string names;
  for (std::sregex_iterator at(text.begin(), text.end(), operation), end; at != end; ++at)
    names += (names.empty() ? "" : " ") + (*at)[2].str();
  return names;
}

TEST(Cells, SelectWhatTheLayoutDoes) {
  std::mt19937 random(0);
  const auto upTo = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int round = 0; round < 2000; ++round) {
    const Ints sizes{upTo(6), upTo(6), upTo(6)};
    Layout layout{{upTo(3), upTo(3), upTo(3)}, {upTo(25) - 7, upTo(13) - 4, upTo(4) - 2}, upTo(30)};
    int64_t low = layout.offset;
    int64_t high = layout.offset;
    for (size_t d = 0; d < 3; ++d)
      (layout.strides[d] < 0 ? low : high) += (layout.sizes[d] - 1) * layout.strides[d];
    if (low < 0 || high >= product(sizes)) continue;

    const stablehlo::Cells cells = stablehlo::cellsOf(layout, sizes);
    ASSERT_EQ(product(stablehlo::extentsOf(cells)), product(sizes));
    const Ints at{upTo(layout.sizes[0]) - 1, upTo(layout.sizes[1]) - 1, upTo(layout.sizes[2]) - 1};
    int64_t position = 0;
    for (const stablehlo::Cell& cell : cells) {
      ASSERT_LT(cell.start + stablehlo::reachOf(cell.walks), cell.extent);
      position = (position * cell.extent) + cell.start;
      for (const auto& [dim, count, step, is_reversed] : cell.walks)
        position += step * (is_reversed ? count - 1 - at[dim] : at[dim]);
    }
    ASSERT_EQ(position,
              std::inner_product(at.begin(), at.end(), layout.strides.begin(), layout.offset));
  }
}

TEST(StableHlo, ViewsNeedNoGather) {
  Graph graph;
  const Expr x = input(graph, {8, 12});
  const auto of = [&](const Layout& layout) { return operationsOf(view(x, layout, DType::F32)); };
  EXPECT_EQ(of({{2, 48}, {48, 1}}), "");
  EXPECT_EQ(of({{12, 8}, {1, 12}}), "transpose");
  EXPECT_EQ(of({{5, 8, 12}, {0, 12, 1}}), "broadcast_in_dim");
  EXPECT_EQ(of({{4, 8, 2}, {1, 12, 4}, 4}), "slice transpose");
  EXPECT_EQ(of({{8, 6}, {-12, 2}, 84}), "slice reverse");
  EXPECT_EQ(of({{8}, {13}}), "slice");
  EXPECT_EQ(of({{5, 3}, {7, 1}}), "slice pad slice");
  EXPECT_EQ(of({{8, 11, 2}, {12, 1, 1}}), "slice slice concatenate");
}

TEST(StableHlo, WritesNeedNoScatter) {
  Graph graph;
  const Expr x = input(graph, {8, 12});
  const Expr half = input(graph, {8, 6});
  const auto written = [&](Expr base, int64_t step, int64_t offset) {
    return update(base, {{8, 6}, {12, step}, offset}, half);
  };
  EXPECT_EQ(operationsOf(written(x, 1, 3)), "dynamic_update_slice");
  EXPECT_EQ(operationsOf(written(x.constant(0).expand(x.sizes()), 2, 1)), "pad");
  EXPECT_EQ(operationsOf(written(written(empty(graph, DType::F32, x.sizes()), 1, 6), 1, 0)),
            "concatenate");
}

TEST(StableHlo, RowsAreGatheredWhole) {
  Graph graph;
  const Expr table = input(graph, {100, 16});
  const Index row{input(graph, {5, 1}).to(DType::I64), {100, 16}};
  const std::string text =
      stablehlo::print(programFor(gather(table, {{5, 16}, {0, 1}}, {&row, 1}))).body;
  EXPECT_NE(text.find("slice_sizes = array<i64: 1, 16>} : (tensor<100x16xf32>, tensor<5x1xi32>)"),
            std::string::npos)
      << text;
}

TEST(StableHlo, ProductsAndPoolsAreSingleOperations) {
  Graph graph;
  const Expr a = input(graph, {4, 6});
  const Layout transposed{{1, 6, 4}, {0, 1, 6}};
  EXPECT_EQ(operationsOf(contract(a, a, {transposed, transposed})), "dot_general");

  const std::vector<Slide> slides(2, {.positions = 4, .taps = 3, .start = -1, .step = 2});
  const Convolution layer{slides, 1, {2, 8, 8, 3}, {5, 3, 3, 3}, DType::F32, /*is_whole=*/true};
  const Expr image = input(graph, layer.input_sizes);
  const Expr filter = input(graph, layer.filter_sizes);
  const Expr gradient = input(graph, layer.outputSizes());
  EXPECT_EQ(operationsOf(layer.output(image, filter)), "convolution");
  EXPECT_EQ(operationsOf(layer.filterGradient(gradient, image)), "convolution");
  EXPECT_EQ(operationsOf(layer.inputGradient(gradient, filter)), "reverse convolution");
  EXPECT_EQ(operationsOf(reduceTaps(Op::Max, windows(image, 1, slides, image.constant(0)), 2)),
            "pad reduce_window reduce_window");
  EXPECT_EQ(operationsOf(reduceTaps(Op::Add, windows(image, 1, slides, image.constant(0)), 2)),
            "reduce_window reduce_window");
}

TEST(StableHlo, ScalarsAreArgumentsOfTheirOwnWidth) {
  Graph graph;
  const Expr x = input(graph, {4});
  const auto scalar = [&](int64_t slot) {
    return Expr(graph, graph.add(Op::Scalar, DType::F32, {}, {}, Ints{slot}));
  };
  const stablehlo::Module module = stablehlo::print(programFor((x * scalar(2)) + scalar(2)));
  EXPECT_NE(module.heading.find("%arg1: tensor<2xf32>)"), std::string::npos) << module.heading;
  const Ints scalars{0, 0, encodeNumber(DType::F32, 1.5)};
  const std::vector<std::byte> bytes = module.packs.at(0).fill(scalars);
  EXPECT_EQ(reinterpret_cast<const float*>(bytes.data())[1], 1.5F);
}

TEST(StableHlo, ASuccessorHasTheFirstClaimToADonation) {
  Graph graph;
  const Expr x = input(graph, {4});
  stablehlo::Program program = programFor(exp(x));
  program.outputs.push_back((-x).id());
  EXPECT_EQ(stablehlo::print(program).heirs[0], std::nullopt);
  program.arguments[0].is_donated = true;
  EXPECT_EQ(stablehlo::print(program).heirs[0], 0);
  program.arguments[0].successor = program.outputs[1];
  const stablehlo::Module module = stablehlo::print(program);
  EXPECT_NE(module.text().find("tf.aliasing_output = 1"), std::string::npos);
  EXPECT_EQ(module.text(/*donates=*/false).find("aliasing"), std::string::npos);
}

TEST(Segments, ValuesAreComputedLateAndChecksFirst) {
  const Graph graph = parseGraph(R"(
      %0 = Input f32[8] slot 0
      %1 = Exp f32[8] %0
      %2 = Neg f32[8] %0
      %3 = Call bool[] %2 slot 0 "aten::i0"
      %4 = Result f32[8] %3
      %5 = Input i64[8] slot 1
      %6 = Less bool[8] %2 %0
      %7 = Check bool[8] %6 %5 slot 0
      %8 = Add f32[8] %1 %4)");
  using Nodes = std::vector<NodeId>;
  const auto segments = stablehlo::segmentsOf(graph, Nodes{8}, /*checks_first=*/true);
  ASSERT_EQ(segments.size(), 4);
  EXPECT_EQ(segments[0].work, Nodes{2});
  EXPECT_EQ(segments[1].call, 3);
  EXPECT_EQ(segments[2].checks, Nodes{7});
  EXPECT_EQ(segments[2].arguments, (Nodes{0, 2, 5}));
  EXPECT_EQ(segments[3].work, (Nodes{1, 8}));
  EXPECT_EQ(stablehlo::segmentsOf(graph, Nodes{8}, /*checks_first=*/false).size(), 3);
}

TEST(Sharding, IsFoundAgainFromItsParts) {
  const Mesh mesh{{4, 3}, identityOrder(12)};
  for (const std::vector<Sharding::Split>& splits :
       std::vector<std::vector<Sharding::Split>>{{},
                                                 {{1, 0, 1, 4}},
                                                 {{0, 1, 1, 3}, {0, 0, 1, 4}},
                                                 {{0, 0, 2, 2}, {1, 1, 1, 3}},
                                                 {{0, 0, 1, 2}, {1, 0, 2, 2}}}) {
    const Sharding sharding{mesh, splits};
    std::vector<Ints> parts;
    parts.reserve(12);
    for (int64_t position = 0; position < 12; ++position)
      parts.push_back(sharding.partAt(position, 2));
    EXPECT_EQ(Sharding::fromParts(mesh, parts), sharding);
    parts[11][0] += 1;
    EXPECT_EQ(Sharding::fromParts(mesh, parts), std::nullopt);
  }
}

}  // namespace
}  // namespace weft::testing
