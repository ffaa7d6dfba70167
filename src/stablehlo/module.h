#pragma once

#include "ir/sharding.h"
#include "stablehlo/builder.h"

namespace weft::stablehlo {

/// A value that `main` is given.
struct Argument {
  NodeId node = kNoNode;
  /// Any that has the node's bytes.
  Type type;
  /// With none, each device of a mesh has all of it.
  std::optional<Sharding> sharding;
  /// Whether a result may take its memory.
  bool is_donated = false;
  /// The output that replaces it, which has the first claim to that memory, and keeps any sharding.
  NodeId successor = kNoNode;
};

/// The part of a graph, without library calls, that leads from some nodes to others.
struct Program {
  const Graph& graph;
  std::vector<Argument> arguments;
  std::vector<NodeId> outputs;
  /// The nodes that may fail, and have to be run. If there are none, nothing is checked.
  std::vector<NodeId> checks;
  /// For a module that stands alone: the values of the scalars. The results then have exactly their
  /// nodes' shapes.
  std::optional<IntSpan> scalars;
  /// Makes it a module for all these devices, even if nothing in it is sharded.
  std::optional<Mesh> mesh;
  /// Whether the last of the writes to one element has to win.
  bool keeps_order = false;
};

/// An argument that holds all the scalars which can be passed as its type.
struct ScalarPack {
  /// Its bytes, for a run with these scalars.
  std::vector<std::byte> fill(IntSpan scalars) const;

  DType type;
  Ints slots;
};

/// `main` takes the arguments and then the packs. It returns the outputs, and if there are checks,
/// a verdict: see `Translator::verdict`.
struct Module {
  std::string text(bool donates = true) const {
    return (donates ? heading : heading_without_donation) + body;
  }

  std::string heading;
  std::string heading_without_donation;
  std::string body;
  std::vector<ScalarPack> packs;
  std::vector<Type> results;
  /// For each argument, the result that may take its memory.
  std::vector<std::optional<size_t>> heirs;
  /// If there are any, the module is for all their devices. They list the same ones.
  std::vector<Mesh> meshes;
};

Module print(const Program& program);

}  // namespace weft::stablehlo
