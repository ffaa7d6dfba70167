#include "stablehlo/module.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "stablehlo/arithmetic.h"
#include "stablehlo/translator.h"

namespace weft::stablehlo {
namespace {

/// No scalar is passed as 64 bits unless it has them, since a device may lack such types.
DType packTypeOf(DType type) {
  if (isFloat(type)) return mathType(type);
  return byteSize(type) == 8 ? DType::I64 : DType::I32;
}

class ModulePrinter {
 public:
  explicit ModulePrinter(const Program& program) : program_(program) {}

  Module run() && {
    if (program_.mesh) module_.meshes.push_back(*program_.mesh);
    Translator translator(context_, graph_);
    for (const Argument& argument : program_.arguments) {
      translator.give(argument.node, builder_.argument(argument.type));
      parameters_.push_back({argument.type});
      if (argument.sharding) annotate(parameters_.back(), *argument.sharding);
    }
    std::vector<NodeId> roots = program_.outputs;
    roots.insert(roots.end(), program_.checks.begin(), program_.checks.end());
    translator.translate(roots);

    Values results;
    for (const NodeId output : program_.outputs) {
      // A write leaves its base in the form that it came in, and so can be made in place.
      const bool is_write = isPartialWrite(graph_[output].op) && !program_.scalars;
      results.push_back(is_write ? translator.held(output) : translator.valueOf(output));
    }
    if (context_.reports_checks) results.push_back(translator.verdict());
    module_.results = typesOf(results);
    for (const Type& type : module_.results) results_.push_back({type});
    for (size_t i = 0; i < packs_.size(); ++i) {
      builder_.retype(packs_[i], {module_.packs[i].type, {std::ssize(module_.packs[i].slots)}});
      parameters_.push_back({packs_[i].type()});
    }
    if (!module_.meshes.empty()) fixShardings();
    module_.heading_without_donation = heading();
    donate();
    module_.heading = heading();
    module_.body = builder_.finish(results) + "  }\n}\n";
    return std::move(module_);
  }

 private:
  /// Of `main`.
  struct Port {
    Type type;
    std::string sharding;
    std::string donation;

    std::string text() const {
      std::vector<std::string> attributes{sharding, donation};
      std::erase(attributes, "");
      return type.text() + (attributes.empty() ? "" : " {" + joined(attributes) + '}');
    }
  };

  Value scalar(int64_t slot, DType type) {
    if (program_.scalars) return literal(builder_, type, (*program_.scalars)[slot]);
    const DType passed = packTypeOf(type);
    auto pack = std::ranges::find(module_.packs, passed, &ScalarPack::type);
    if (pack == module_.packs.end()) {
      packs_.push_back(builder_.argument({passed, {0}}));
      pack = module_.packs.insert(pack, {passed});
    }
    pack->slots.push_back(slot);
    const Value all = packs_[pack - module_.packs.begin()];
    return cast(reshape(sliceAlong(all, 0, std::ssize(pack->slots) - 1, 1), {}), type);
  }

  std::string spell(const Sharding& sharding, size_t rank) {
    std::vector<Mesh>& meshes = module_.meshes;
    if (!meshes.empty() && meshes[0].devices != sharding.mesh.devices) {
      throw std::invalid_argument(
          "tensors that are used together must be sharded over the same devices, in the same "
          "order, "
          "but these are on [" +
          listOf(meshes[0].devices) + "] and [" + listOf(sharding.mesh.devices) + ']');
    }
    const auto number = std::ranges::find(meshes, sharding.mesh) - meshes.begin();
    if (number == std::ssize(meshes)) meshes.push_back(sharding.mesh);
    std::vector<std::string> dims;
    for (size_t d = 0; d < rank; ++d) {
      std::vector<std::string> axes;
      for (const auto& [dim, axis, outer, size] : sharding.splits) {
        if (std::cmp_not_equal(dim, d)) continue;
        axes.push_back(nameOfAxis(axis));
        if (size != sharding.mesh.sizes[axis])
          axes.back() += ":(" + std::to_string(outer) + ')' + std::to_string(size);
      }
      dims.push_back('{' + joined(axes) + '}');
    }
    return "#sdy.sharding<@mesh" + std::to_string(number) + ", [" + joined(dims) + "]>";
  }

  static std::string nameOfAxis(int64_t axis) { return "\"axis" + std::to_string(axis) + '"'; }

  void annotate(Port& port, const Sharding& sharding) {
    port.sharding = "sdy.sharding = " + spell(sharding, port.type.sizes.size());
  }

  /// The compiler may choose for the results that are new, and for no argument.
  void fixShardings() {
    for (Port& parameter : parameters_) {
      if (parameter.sharding.empty()) annotate(parameter, {module_.meshes[0]});
    }
    for (size_t i = 0; i < program_.arguments.size(); ++i) {
      Port* result = successorOf(i);
      if (result != nullptr && program_.arguments[i].sharding)
        result->sharding = parameters_[i].sharding;
    }
    for (size_t i = 0; i < program_.outputs.size(); ++i) {
      const NodeId output = program_.outputs[i];
      if (graph_[output].op != Op::Result || graph_[graph_.operands(output)[0]].op != Op::Shard)
        continue;
      // Each device's part of a result has one shape.
      Sharding sharding = Sharding::of(graph_, graph_.operands(output)[0]);
      const Ints counts = sharding.partCounts(graph_[output].rank);
      std::erase_if(sharding.splits, [&](const Sharding::Split& split) {
        return graph_.shape(output)[split.dim] % counts[split.dim] != 0;
      });
      annotate(results_[i], sharding);
    }
  }

  /// Null unless it has the argument's type.
  Port* successorOf(size_t argument) {
    const auto found = std::ranges::find(program_.outputs, program_.arguments[argument].successor);
    if (found == program_.outputs.end()) return nullptr;
    Port& result = results_[found - program_.outputs.begin()];
    return result.type == parameters_[argument].type ? &result : nullptr;
  }

  void donate() {
    module_.heirs.resize(program_.arguments.size());
    std::vector<bool> is_taken(results_.size());
    const auto pair = [&](size_t argument, const Port* result) {
      if (result == nullptr || module_.heirs[argument] ||
          !program_.arguments[argument].is_donated || is_taken[result - results_.data()] ||
          result->type != parameters_[argument].type) {
        return;
      }
      is_taken[result - results_.data()] = true;
      module_.heirs[argument] = result - results_.data();
      // Only the compiler knows the size of a part whose sharding it chooses.
      parameters_[argument].donation =
          result->sharding == parameters_[argument].sharding
              ? "tf.aliasing_output = " + std::to_string(result - results_.data()) + " : i32"
              : "jax.buffer_donor = true";
    };
    for (size_t i = 0; i < program_.arguments.size(); ++i) pair(i, successorOf(i));
    for (size_t i = 0; i < program_.arguments.size(); ++i) {
      if (!program_.arguments[i].is_donated) continue;
      for (size_t r = 0; r < program_.outputs.size() && !module_.heirs[i]; ++r)
        pair(i, &results_[r]);
    }
  }

  std::string heading() const {
    std::string text = "module @weft";
    if (!module_.meshes.empty()) {
      text += " attributes {mhlo.num_replicas = 1 : i32, mhlo.num_partitions = " +
              std::to_string(module_.meshes[0].devices.size()) + " : i32}";
    }
    text += " {\n";
    for (size_t number = 0; const Mesh& mesh : module_.meshes) {
      std::vector<std::string> axes;
      for (const int64_t size : mesh.sizes)
        axes.push_back(nameOfAxis(std::ssize(axes)) + '=' + std::to_string(size));
      text += "  sdy.mesh @mesh" + std::to_string(number++) + " = <[" + joined(axes) + "]>\n";
    }
    std::vector<std::string> parameters;
    parameters.reserve(parameters_.size());
    for (const Port& port : parameters_)
      parameters.push_back("%arg" + std::to_string(parameters.size()) + ": " + port.text());
    std::vector<std::string> results;
    results.reserve(results_.size());
    for (const Port& port : results_) results.push_back(port.text());
    return text + "  func.func public @main(" + joined(parameters) + ") -> (" + joined(results) +
           ") {\n";
  }

  const Program& program_;
  const Graph& graph_ = program_.graph;
  Builder builder_;
  Translator::Context context_{
      builder_, [this](int64_t slot, DType type) { return scalar(slot, type); },
      [this](const Sharding& sharding, size_t rank) { return spell(sharding, rank); },
      !program_.checks.empty(), program_.keeps_order};
  Module module_;
  /// Their lengths are known only at the end.
  Values packs_;
  std::vector<Port> parameters_;
  std::vector<Port> results_;
};

}  // namespace

std::vector<std::byte> ScalarPack::fill(IntSpan scalars) const {
  std::vector<std::byte> bytes(slots.size() * byteSize(type));
  for (size_t i = 0; i < slots.size(); ++i) {
    const auto store = [&](auto number) {
      std::memcpy(&bytes[i * sizeof(number)], &number, sizeof(number));
    };
    const int64_t bits = scalars[slots[i]];
    if (type == DType::F32) {
      store(static_cast<float>(std::bit_cast<double>(bits)));
    } else if (type == DType::I32) {
      store(static_cast<int32_t>(bits));
    } else {
      store(bits);
    }
  }
  return bytes;
}

Module print(const Program& program) { return ModulePrinter(program).run(); }

}  // namespace weft::stablehlo
