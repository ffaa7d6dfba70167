#include "stablehlo/builder.h"

#include <algorithm>
#include <ranges>

namespace weft::stablehlo {

struct Builder::Definition {
  Type type;
  Origin origin;
};

/// Numbers the values as it prints them, so that the text does not depend on what is left out.
struct Builder::Writer {
  void markLive(const Block& block) {
    for (const Value& result : block.results) is_live[result.id()] = true;
    for (const Operation& operation : std::views::reverse(block.operations)) {
      if (!isLive(operation)) continue;
      for (const Value& operand : operation.operands) is_live[operand.id()] = true;
      for (const Block& region : operation.regions) markLive(region);
    }
  }

  bool isLive(const Operation& operation) const {
    return std::ranges::any_of(operation.results, [&](Value v) { return is_live[v.id()]; });
  }

  std::string list(const Values& values, const std::function<std::string(Value)>& each) {
    std::vector<std::string> parts;
    for (const Value& value : values) parts.push_back(each(value));
    return joined(parts);
  }
  std::string namesOf(const Values& values) {
    return list(values, [&](Value value) { return names[value.id()]; });
  }
  std::string signatureOf(const Values& values) {
    return '(' + list(values, [](Value value) { return value.type().text(); }) + ')';
  }
  std::string name(Value value) { return names[value.id()] = '%' + std::to_string(count++); }

  void write(const Block& block, const std::string& indent, std::string_view terminator) {
    for (const Operation& operation : block.operations) {
      if (isLive(operation)) write(operation, indent);
    }
    text += indent + '"' + std::string(terminator) + "\"(" + namesOf(block.results) +
            ") : " + signatureOf(block.results) + " -> ()\n";
  }

  void write(const Operation& operation, const std::string& indent) {
    text += indent + list(operation.results, [&](Value value) { return name(value); });
    text += " = \"" + operation.name + "\"(" + namesOf(operation.operands) + ')';
    for (const Block& region : operation.regions) {
      text += &region == operation.regions.data() ? " ({\n" : ", {\n";
      const auto declared = [&](Value value) { return name(value) + ": " + value.type().text(); };
      if (!region.arguments.empty())
        text += indent + "^bb0(" + list(region.arguments, declared) + "):\n";
      write(region, indent + "  ", "stablehlo.return");
      text += indent + (&region == &operation.regions.back() ? "})" : "}");
    }
    if (!operation.attributes.empty()) text += " {" + operation.attributes + '}';
    const Values& results = operation.results;
    text += " : " + signatureOf(operation.operands) + " -> " +
            (results.size() == 1 ? results[0].type().text() : signatureOf(results)) + '\n';
  }

  std::vector<bool> is_live;
  std::vector<std::string> names;
  size_t count = 0;
  std::string text;
};

std::string Type::text() const {
  constexpr std::array<std::string_view, kDTypeCount> kNames{
      "i1",  "ui8",      "ui16",   "ui32", "ui64", "i8",  "i16", "i32",
      "i64", "f8E4M3FN", "f8E5M2", "f16",  "bf16", "f32", "f64"};
  std::string text = "tensor<";
  for (const int64_t size : sizes) text += std::to_string(size) + 'x';
  return text.append(kNames[static_cast<size_t>(element)]) + '>';
}

const Type& Value::type() const { return builder_->definitions_[id_]->type; }
Origin& Value::origin() const { return builder_->definitions_[id_]->origin; }

Builder::Builder() : open_(1) {}
Builder::~Builder() = default;

Value Builder::define(Type type) {
  definitions_.push_back(std::make_unique<Definition>(std::move(type)));
  return {*this, definitions_.size() - 1};
}

Value Builder::argument(Type type) {
  return open_.front().arguments.emplace_back(define(std::move(type)));
}

void Builder::retype(Value argument, Type type) {
  definitions_[argument.id()]->type = std::move(type);
}

Value Builder::add(std::string_view name, const Values& operands, Type type,
                   std::string attributes) {
  std::string key = std::string(name) + type.text() + attributes;
  for (const Value& operand : operands) key += ' ' + std::to_string(operand.id());
  const auto [made, is_new] = open_.back().made.try_emplace(std::move(key));
  if (is_new) made->second = add(name, operands, {&type, 1}, std::move(attributes), {})[0];
  return made->second;
}

Values Builder::add(std::string_view name, const Values& operands, std::span<const Type> types,
                    std::string attributes, std::vector<Block> regions) {
  Values results;
  for (const Type& type : types) results.push_back(define(type));
  std::string full_name = name.find('.') == std::string_view::npos ? "stablehlo." : "";
  open_.back().operations.push_back(
      {full_name.append(name), operands, results, std::move(attributes), std::move(regions)});
  return results;
}

Builder::Block Builder::region(std::span<const Type> arguments, const Body& body) {
  Values given;
  for (const Type& type : arguments) given.push_back(define(type));
  open_.push_back({given});
  Values results = body(given);
  Block block{std::move(given), std::move(open_.back().operations), std::move(results)};
  open_.pop_back();
  return block;
}

std::string Builder::finish(const Values& results) {
  Block& function = open_.front();
  function.results = results;
  Writer writer{std::vector<bool>(definitions_.size()),
                std::vector<std::string>(definitions_.size())};
  for (size_t i = 0; i < function.arguments.size(); ++i)
    writer.names[function.arguments[i].id()] = "%arg" + std::to_string(i);
  writer.markLive(function);
  writer.write(function, "    ", "func.return");
  return std::move(writer.text);
}

std::string joined(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) text.append(&part == parts.data() ? "" : ", ").append(part);
  return text;
}

std::string listOf(IntSpan numbers) {
  std::vector<std::string> parts;
  for (const int64_t number : numbers) parts.push_back(std::to_string(number));
  return joined(parts);
}

std::string arrayAttribute(std::string_view name, IntSpan numbers) {
  return std::string(name) + " = array<i64" + (numbers.empty() ? "" : ": ") + listOf(numbers) + '>';
}

std::string integerAttribute(std::string_view name, int64_t number) {
  return std::string(name) + " = " + std::to_string(number) + " : i64";
}

std::string paddingAttribute(IntSpan before, IntSpan after) {
  std::vector<std::string> pairs;
  pairs.reserve(before.size());
  for (size_t d = 0; d < before.size(); ++d)
    pairs.push_back('[' + listOf(Ints{before[d], after[d]}) + ']');
  return "padding = dense<[" + joined(pairs) +
         "]> : " + Type{DType::I64, {std::ssize(before), 2}}.text();
}

std::vector<Type> typesOf(const Values& values) {
  std::vector<Type> types;
  for (const Value& value : values) types.push_back(value.type());
  return types;
}

}  // namespace weft::stablehlo
