#include <bit>
#include <random>
#include <set>

#include "ir/append.h"
#include "ir/attention.h"
#include "ir/contraction.h"
#include "ir/control_flow.h"
#include "ir/convolution.h"
#include "ir/grouped_product.h"
#include "ir/parser.h"
#include "ir/printer.h"
#include "ir/sharding.h"
#include "ir/sorting.h"
#include "ir/sparse_product.h"
#include "tests/ir/formulas.h"

namespace weft::testing {
namespace {

void addPointwise(Expr real, Expr whole) {
  for (size_t number = 0; number < kOpTraits.size(); ++number) {
    const auto op = static_cast<Op>(number);
    if (!isPointwise(op)) continue;
    const Expr x = has(op, trait::kIntegersOnly) ? whole : real;
    if (takesOperands(op, 1)) pointwise(op, {x});
    if (takesOperands(op, 2)) pointwise(op, {x, x});
    if (takesOperands(op, 3)) pointwise(op, {op == Op::Select ? x < 0 : x, x, x});
  }
}

void addCalls(Expr x, Expr whole) {
  Graph& graph = x.graph();
  const NodeId call = graph.add(Op::Call, DType::Bool, {}, std::array{x.id(), whole.id()},
                                Ints{3, 1, internName("a call, of [sort]")});
  graph.add(Op::Result, DType::I64, Ints{4}, std::array{call}, Ints{0});
  multiplySparse(5, whole.reshape(Ints{2, 12}), view(x, {{12}, {2}}, DType::F32), x, 2);

  const Slide slide{.positions = 8, .taps = 3, .start = -1};
  Convolution layer{{slide, slide}, 1, {2, 8, 8, 32}, {32, 32, 3, 3}};
  const Expr filter = input(graph, layer.filter_sizes);
  layer.output(input(graph, layer.input_sizes), filter);
  layer.is_whole = true;
  layer.inputGradient(input(graph, layer.outputSizes()), filter);
  sorted(x, {1, true});
  sharded(x, {{{2, 2}, {0, 1, 2, 3}}, {{1, 0, 1, 2}}});

  const Layout heads = Layout::rowMajor({1, 1, 4, 6});
  const Layout rows = Layout::rowMajor({1, 4, 1, 6});
  const Coding coding{
      DType::F8E4M3, DType::BF16, {{Op::Mul, Layout::rowMajor({1, 4, 1}), DType::BF16}}};
  addContractionOfCodes(graph, std::array{x.id(), x.to(DType::U8).id(), x.id()},
                        {.left = rows, .right = rows, .coding = coding});
  attend(std::array{x, x, x}, {.query = heads, .key = heads, .value = heads, .is_causal = true});
  attendBackward(std::array{x, x, x, x, x, x, x},
                 {heads, heads, heads, Layout::rowMajor({1, 1, 4, 4}), heads, false, 7, true});
  appendRows(x, view(x, {{4, 1}, {6, 0}}, DType::F32), 1, 4);
  contractGroups(x, x, whole.reshape(Ints{24}).to(DType::I32),
                 {x.layout(), Layout::rowMajor({1, 4, 6}), true});
}

void addRegions(Expr x) {
  const Expr holds = reduce(Op::Max, x, dimBit(0) | dimBit(1)) < 0;
  Region inner;
  inner.outputs = {inner.graph.add(Op::Input, DType::Bool, {}, {}, Ints{0})};
  Region outer = inner;
  outer.outputs = {
      addControlFlow(outer.graph, inner.outputs, {.op = Op::Branch, .regions = {inner, inner}}) +
      1};
  addControlFlow(x.graph(), std::array{holds.id()},
                 {.op = Op::While, .carried = 1, .regions = {outer}});
  addControlFlow(x.graph(), std::array{holds.id()}, {.op = Op::Branch, .regions = {inner, outer}});

  Region row;
  row.outputs = {exp(input(row.graph, {6})).id()};
  addControlFlow(x.graph(), std::array{x.id()},
                 {.trips = 4, .is_reversed = true, .sliced = 1, .regions = {row}});
}

Graph everyPrimitive() {
  Graph graph;
  const Expr x = input(graph, {4, 6});
  const Expr whole = iota(graph, Ints{4, 6});
  graph.add(Op::Scalar, DType::F32, {}, {}, Ints{5});
  graph.add(Op::Check, DType::Bool, x.sizes(), std::array{(x < 0.1).id(), whole.id()}, Ints{1});
  pad(inMemory(anchor(x)), empty(graph, DType::F32, {}), Ints{6, 6}, Ints{1, 0});
  scan(Op::Mul, reduce(Op::Max, x, dimBit(1), /*unrolled=*/true), 0);
  sum(view(x, {{2, 3}, {-6, 1}, 7}, DType::I32), dimBit(0) | dimBit(1));
  const std::array indices{Index{whole, {4, 6}}, Index{whole, {6, 1}}};
  gather(x, {{4, 6}, {0, 0}}, indices);
  scatter(x, {{4, 6}, {0, 0}}, indices, x, Op::Add);
  scatter(x, {{4, 6}, {0, 0}}, indices, x, kOverwrite);
  update(x, {{3}, {2}, 1}, x.constant(1));
  addPointwise(x, whole);
  addCalls(x, whole);
  addRegions(x);
  return graph;
}

TEST(Text, EveryPrimitiveComesBackTheSame) {
  const Graph graph = everyPrimitive();
  std::set<Op> present;
  for (NodeId id = 0; id < graph.size(); ++id) present.insert(graph[id].op);
  for (size_t number = 0; number < kOpTraits.size(); ++number) {
    const auto op = static_cast<Op>(number);
    EXPECT_EQ(present.contains(op), has(op, trait::kRecorded)) << nameOf(op);
  }

  const Graph parsed = parseGraph(toString(graph));
  ASSERT_EQ(toString(parsed), toString(graph));
  for (NodeId id = 0; id < graph.size(); ++id) {
    EXPECT_EQ(toInts(parsed.attributes(id)), toInts(graph.attributes(id))) << toString(graph, id);
  }
}

TEST(Text, AttributesAreNamed) {
  const std::string text = toString(everyPrimitive());
  for (const char* part : {
           " by Max over [1] unrolled\n",
           " strides [0, 0] offset 0 by Add extent 4 stride 6 extent 6 stride 1\n",
           " slot 3 may_fail \"a call, of [sort]\"\n",
           " slot 2 rows 5 depth 4 columns 6 indices [2, 12] strides [12, 1] offset 0 values [12]",
           " depth_rank 3 batch_follows_rows margin row_dim 1 depth_dim 0 start -1 step 1",
           " offset 0 causal key_count_slot -1\n",
           " mask [1, 1, 4, 4] strides [16, 16, 4, 1] offset 0\n",
           " = Constant f32[] 0.1\n",
       }) {
    EXPECT_NE(text.find(part), std::string::npos) << part << " is not in\n" << text;
  }
}

TEST(Text, ConstantsKeepEveryBit) {
  using Limits = std::numeric_limits<double>;
  Ints all{std::numeric_limits<int64_t>::max()};
  for (const double value : {0.0, 1.0 / 3, Limits::denorm_min(), Limits::max(), Limits::infinity(),
                             Limits::quiet_NaN(), Limits::signaling_NaN()}) {
    all.insert(all.end(), {std::bit_cast<int64_t>(value), std::bit_cast<int64_t>(-value)});
  }
  std::mt19937_64 random(1);
  while (all.size() < 2000) all.push_back(static_cast<int64_t>(random()));
  for (const int64_t bits : all) {
    for (const DType type : {DType::F64, DType::U64}) {
      Graph graph;
      integerConstant(graph, type, bits);
      ASSERT_EQ(parseGraph(toString(graph)).attributes(0)[0], bits) << toString(graph);
    }
  }
  EXPECT_EQ(numberToString(DType::F32, std::bit_cast<int64_t>(Limits::quiet_NaN())), "nan");
}

std::string errorIn(const std::string& text) {
  try {
    parseGraph(text);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "";
}

TEST(Text, AnErrorNamesItsLineAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"%2 = Neg f32[4] %0", "expected '1', but got '2'"},
      {"%1 = Negate f32[4] %0", "expected a primitive, but got 'Negate'"},
      {"%1 = Neg float[4] %0", "expected a type, but got 'float'"},
      {"%1 = Neg f32[4", "expected ',', but got the end"},
      {"%1 = Neg f32[4] %0 twice", "expected the end of the line, but got 'twice'"},
      {"%1 = Neg f32[4] %1", "an operand comes after its use"},
      {"%1 = Neg f32[5] %0", "an operand has another shape"},
      {"%1 = Neg f64[4] %0", "the result has another type"},
      {"%1 = Not f32[4] %0", "the operands are floats"},
      {"%1 = Update f32[4] %0", "it has the wrong number of operands"},
      {"%1 = Reload f32[4]", "the primitive is not legal here"},
      {"%1 = Empty f32[0]", "a shape is empty or too large"},
      {"%1 = Empty f32[4294967296, 4294967296]", "a shape is empty or too large"},
      {"%1 = Constant i64[] 1.5", "expected a number, but got '1.5'"},
      {"%1 = View f32[4] %0 strides [1, 1] offset 0", "[1, 1] does not match the dimensions"},
      {"%1 = View f32[5] %0 strides [4611686018427387904] offset 0",
       "it reaches outside its operand"},
      {"%1 = Gather f32[4] %0 %0 strides [0] offset 0", "each index needs one extent and stride"},
      {"%1 = Reduce f32[1] %0 by Add over [1]", "there is no dimension 1"},
      {"%1 = Reduce f32[4] %0 by Add over [0]", "the result has another shape"},
      {"%1 = Reduce f32[1] %0 by Exp over [0]", "the combiner does not combine two values"},
      {"%1 = Call bool[] slot 0 \"sort", "a quote is not closed"},
      {"%1 = Result f32[4] %0", "a call is read by its Results, and nothing else is"},
      {"%1 = Contract f32[] %0 %0 left [] strides [] offset 0\n right [] strides [] offset 0 "
       "depth_rank 0",
       "the factors' shapes do not fit"},
  };
  for (const auto& [line, cause] : cases) {
    EXPECT_EQ(errorIn("%0 = Input f32[4] slot 0\n\n" + line), "line 3: " + cause);
  }
}

TEST(Text, ARegionHasToFitItsNode) {
  const std::string loop = R"(%0 = Input f32[4] slot 0
%1 = Input f32[6, 4] slot 1
%2 = Loop bool[] %0 %1 scalars 3 + 1 checks 0 + 0 calls 0 + 0 trips 6 carried 1 sliced 1 body {
  %0 = Input f32[4] slot 1
  %1 = Scalar f32[] slot 0
  %2 = Add f32[4] %0 %1
  yield %2 %0
}
%3 = Result f32[4] %2
%4 = Result f32[6, 4] %2 preallocated
)";
  ASSERT_EQ(toString(parseGraph(loop)), loop);
  const std::vector<std::array<std::string, 3>> cases{
      {"trips 6", "trips 0", "line 3: it makes no trip"},
      {"trips 6", "trips 3", "line 3: a region's input does not match an operand"},
      {"sliced 1", "sliced 2", "line 3: it has the wrong number of operands"},
      {"3 + 1", "3 + 0", "line 3: a slot is outside the node's stretch"},
      {"trips", "may_fail trips", "line 3: may_fail does not agree with its regions"},
      {"yield %2", "yield %1", "line 3: a carried value changes its size"},
      {"yield %2 %0", "yield %2", "line 3: it needs a Result for each output of a region"},
      {"yield %2 %0", "yield %2 %1", "line 3: a Result does not match its region's output"},
      {"yield %2", "yield %3", "line 7: an operand comes after its use"},
      {"Add f32", "Add f64", "line 6: the result has another type"},
  };
  for (const auto& [right, wrong, error] : cases) {
    EXPECT_EQ(errorIn(std::string(loop).replace(loop.find(right), right.size(), wrong)), error);
  }
  EXPECT_NE(parseGraph(std::string(loop).replace(loop.find("Add"), 3, "Mul")).key(),
            parseGraph(loop).key());
}

TEST(Text, DamagedTextIsRefusedOrParsesToAGraphThatPrints) {
  const std::string whole = toString(everyPrimitive());
  const std::array pieces{
      "", "0", "1", "9", "-", "%", "[", "]", ",", "\"", "\n", " ", "999999999999999999"};
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string text = whole;
    const size_t place = random() % text.size();
    const size_t length = trial % 10 == 0 ? text.size() : random() % 3;
    text.replace(place, length, pieces[random() % pieces.size()]);
    if (errorIn(text).starts_with("line ")) {
      ++refused;
      continue;
    }
    const std::string printed = toString(parseGraph(text));
    ASSERT_EQ(toString(parseGraph(printed)), printed);
  }
  EXPECT_GT(refused, 500);
  EXPECT_LT(refused, 1000);
}

}  // namespace
}  // namespace weft::testing
