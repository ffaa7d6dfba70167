#include "ir/parser.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <sstream>
#include <utility>

#include "ir/attributes.h"
#include "ir/control_flow.h"
#include "ir/printer.h"
#include "ir/verifier.h"

namespace weft {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Graph run() && {
    parseNodesUntil("");
    return std::move(graph_);
  }

 private:
  static constexpr size_t kMaxRank = 64;

  [[noreturn]] void fail(const std::string& cause) const {
    const auto line = 1 + std::ranges::count(text_.substr(0, node_start_), '\n');
    throw std::invalid_argument("line " + std::to_string(line) + ": " + cause);
  }

  [[noreturn]] void failExpecting(const std::string& wanted) const {
    fail("expected " + wanted + ", but got " +
         (peek().empty() ? "the end" : "'" + std::string(peek()) + "'"));
  }

  size_t after(std::string_view skipped) const {
    return std::min(text_.find_first_not_of(skipped, position_), text_.size());
  }
  bool atEndOfLine() const { return after(" ") == text_.size() || text_[after(" ")] == '\n'; }

  /// The next token: a word, a mark of punctuation, or a quotation without its closing quote.
  std::string_view peek() const {
    const std::string_view rest = text_.substr(after(" \n"));
    if (rest.starts_with('"')) return rest.substr(0, rest.find_first_of("\"\n", 1));
    return rest.substr(0, std::max<size_t>(rest.find_first_of(" \n[],=%"), 1));
  }

  bool accept(std::string_view token) {
    if (peek() != token) return false;
    position_ = after(" \n") + token.size();
    return true;
  }

  void expect(const std::string& token) {
    if (!accept(token)) failExpecting("'" + token + "'");
  }

  template <typename Number = int64_t>
  Number number(size_t prefix = 0) {
    const std::string_view digits = peek().substr(prefix);
    Number value{};
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size()) failExpecting("a number");
    accept(peek());
    return value;
  }

  int64_t constant(DType type) {
    if (!isFloat(type)) return number();
    return peek().starts_with("nan:") ? number(4) : std::bit_cast<int64_t>(number<double>());
  }

  template <typename Enum>
  Enum named(size_t count, const char* kind) {
    for (size_t i = 0; i < count; ++i) {
      if (accept(nameOf(static_cast<Enum>(i)))) return static_cast<Enum>(i);
    }
    failExpecting(kind);
  }
  Op primitive() { return named<Op>(kOpTraits.size(), "a primitive"); }
  DType elementType() { return named<DType>(kDTypeCount, "a type"); }

  int64_t quotedName() {
    const std::string_view token = peek();
    if (!token.starts_with('"')) failExpecting("a name in quotes");
    accept(token);
    if (!text_.substr(position_++).starts_with('"')) fail("a quote is not closed");
    return internName(token.substr(1));
  }

  Ints list() {
    Ints values;
    for (expect("["); !accept("]"); values.push_back(number())) {
      if (!values.empty()) expect(",");
    }
    return values;
  }

  Ints shape() {
    Ints sizes = list();
    int64_t room = std::numeric_limits<int64_t>::max() / byteSize(DType::F64);
    for (const int64_t size : sizes) room = size > 0 ? room / size : 0;
    if (room == 0 || sizes.size() > kMaxRank) fail("a shape is empty or too large");
    return sizes;
  }

  int64_t dimMask(size_t rank) {
    uint64_t mask = 0;
    for (const int64_t dim : list()) {
      if (static_cast<size_t>(dim) >= rank) fail("there is no dimension " + std::to_string(dim));
      mask |= uint64_t{1} << dim;
    }
    return static_cast<int64_t>(mask);
  }

  std::vector<NodeId> nodeList() {
    std::vector<NodeId> ids;
    while (!atEndOfLine() && accept("%")) {
      ids.push_back(number<NodeId>());
      if (ids.back() >= graph_.size()) fail("an operand comes after its use");
    }
    return ids;
  }

  Region region() {
    expect("{");
    Parser inner(text_);
    inner.position_ = position_;
    inner.parseNodesUntil("yield");
    inner.node_start_ = inner.after(" \n");
    inner.expect("yield");
    std::vector<NodeId> outputs = inner.nodeList();
    inner.expect("}");
    position_ = inner.position_;
    return {std::move(inner.graph_), std::move(outputs)};
  }

  void parseAttributes(std::string_view syntax, DType type, size_t rank, Ints& out) {
    std::istringstream words{std::string(syntax)};
    for (std::string word; words >> word && word != "*";) {
      if (word == "<layout>") parseAttributes(kLayoutSyntax, type, rank, out);
      if (word == "<sizes>" || word == "<list>") {
        const Ints values = word == "<sizes>" ? shape() : list();
        if (word == "<sizes>") out.push_back(static_cast<int64_t>(rank = values.size()));
        if (values.size() != rank) fail(toString(values) + " does not match the dimensions");
        out.insert(out.end(), values.begin(), values.end());
      }
      if (word == "<ints>") appendCounted(out, list());
      if (word == "<int>") out.push_back(number());
      if (word == "<number>") out.push_back(constant(type));
      if (word == "<op>") out.push_back(static_cast<int64_t>(primitive()));
      if (word == "<type>") out.push_back(static_cast<int64_t>(elementType()));
      if (word == "<dims>") out.push_back(dimMask(rank));
      if (word == "<name>") out.push_back(quotedName());
      if (word == "<region>") region().appendTo(out);
      if (word.ends_with('?')) out.push_back(accept(word.substr(0, word.size() - 1)) ? 1 : 0);
      if (!word.starts_with('<') && !word.ends_with('?')) expect(word);
    }
  }

  void parseNode() {
    node_start_ = after(" \n");
    expect("%");
    expect(std::to_string(graph_.size()));
    expect("=");
    const Op op = primitive();
    const DType type = elementType();
    const Ints sizes = shape();
    const std::vector<NodeId> operands = nodeList();
    if (!takesOperands(op, operands.size())) fail("it has the wrong number of operands");

    const std::string_view syntax = traitsOf(op).syntax;
    const std::string_view repeated = repeatedPartOf(syntax);
    const size_t rank = isPartialWrite(op) ? graph_[operands[1]].rank : sizes.size();
    Ints attributes;
    parseAttributes(syntax, type, rank, attributes);
    while (!repeated.empty() && peek() == repeated.substr(0, repeated.find(' '))) {
      parseAttributes(repeated, type, rank, attributes);
    }
    if (!atEndOfLine()) failExpecting("the end of the line");
    const NodeId id = graph_.add(op, type, sizes, operands, attributes);
    if (const char* problem = findProblem(graph_, id, trait::kRecorded)) fail(problem);
  }

  void parseNodesUntil(std::string_view end) {
    std::vector<size_t> starts;
    while (peek() != end) {
      parseNode();
      starts.push_back(node_start_);
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      node_start_ = starts[id];
      if (const char* problem = findProblemInResults(graph_, id)) fail(problem);
    }
  }

  std::string_view text_;
  size_t position_ = 0;
  size_t node_start_ = 0;
  Graph graph_;
};

}  // namespace

Graph parseGraph(std::string_view text) { return Parser(text).run(); }

}  // namespace weft
