#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>

#include "ir/dtype.h"
#include "support/immovable.h"
#include "support/ints.h"

namespace weft::stablehlo {

struct Type {
  DType element = DType::F32;
  Ints sizes;

  /// Such as `tensor<4x8xf32>`.
  std::string text() const;
  int64_t bytes() const { return product(sizes) * byteSize(element); }

  friend bool operator==(const Type&, const Type&) = default;
};

class Builder;
struct Origin;

/// A handle on the result of an operation, or on an argument.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, size_t id) : builder_(&builder), id_(id) {}

  Builder& builder() const { return *builder_; }
  size_t id() const { return id_; }
  const Type& type() const;
  DType element() const { return type().element; }
  const Ints& sizes() const { return type().sizes; }
  size_t rank() const { return sizes().size(); }
  Origin& origin() const;

 private:
  Builder* builder_ = nullptr;
  size_t id_ = 0;
};
using Values = std::vector<Value>;

/// How a value was made, where a later operation can look through that.
struct Origin {
  enum class Kind : uint8_t { Other, Reshape, Bitcast, Broadcast, Overlay };

  Kind kind = Kind::Other;
  Value source;
  /// Where a Broadcast has the source's dimensions, or where an Overlay's source starts.
  Ints places;
  /// What an Overlay lies on, and the elements that it and the overlays below it cover.
  Value base;
  int64_t covered = 0;
};

/// The operations of one function, in MLIR's generic form, whose syntax no release of StableHLO
/// changes. Equal operations are made once, and those that nothing needs are never printed.
class Builder : Immovable {
 public:
  struct Block;
  using Body = std::function<Values(const Values& arguments)>;

  Builder();
  ~Builder();

  /// Of the function.
  Value argument(Type type);
  void retype(Value argument, Type type);
  /// `name` is StableHLO's, unless it has a dot.
  Value add(std::string_view name, const Values& operands, Type type, std::string attributes = {});
  Values add(std::string_view name, const Values& operands, std::span<const Type> types,
             std::string attributes, std::vector<Block> regions);
  /// What `body` adds goes into the region.
  Block region(std::span<const Type> arguments, const Body& body);

  /// The body of the function, in which the arguments are `%arg0`, `%arg1`...
  std::string finish(const Values& results);

 private:
  friend class Value;
  struct Definition;
  struct Operation;
  struct Writer;

  Value define(Type type);

  /// Pointers, so that references to types last.
  std::vector<std::unique_ptr<Definition>> definitions_;
  /// The function's, and the regions that are being built.
  std::vector<Block> open_;
};

struct Builder::Operation {
  std::string name;
  Values operands;
  Values results;
  std::string attributes;
  std::vector<Block> regions;
};

struct Builder::Block {
  Values arguments;
  std::vector<Operation> operations;
  Values results;
  std::unordered_map<std::string, Value> made;
};

/// Such as `1, 2`.
std::string listOf(IntSpan numbers);
/// Such as `name = array<i64: 1, 2>`.
std::string arrayAttribute(std::string_view name, IntSpan numbers);
std::string integerAttribute(std::string_view name, int64_t number);
/// Of windows: how far they reach past each end of each dimension.
std::string paddingAttribute(IntSpan before, IntSpan after);
/// With commas between them.
std::string joined(const std::vector<std::string>& parts);
std::vector<Type> typesOf(const Values& values);

}  // namespace weft::stablehlo
