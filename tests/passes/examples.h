#pragma once

#include <fstream>
#include <sstream>
#include <utility>

#include "ir/parser.h"
#include "ir/printer.h"
#include "passes/inlining.h"
#include "passes/pipeline.h"
#include "tests/ir/formulas.h"

// What the passes' tests share: graphs from text, and the passes' results as text.

namespace weft::testing {

struct Example {
  std::string before;
  std::string after;
};

/// The two indented blocks in the comments of a pass's header.
inline Example exampleIn(const std::string& header) {
  std::ifstream file(WEFT_SOURCE_DIR "/src/passes/" + header);
  std::vector<std::string> blocks;
  bool was_indented = false;
  for (std::string line; std::getline(file, line);) {
    const bool is_indented = line.starts_with("///   ");
    if (is_indented && !was_indented) blocks.emplace_back();
    if (is_indented) blocks.back() += line.substr(6) + '\n';
    was_indented = is_indented;
  }
  if (blocks.size() != 2) throw std::runtime_error(header + " has no example");
  return {blocks[0], blocks[1]};
}

/// A graph whose output is its last node.
inline Rewritten programOf(std::string_view text) {
  Graph graph = parseGraph(text);
  const NodeId last = graph.size() - 1;
  return {std::move(graph), {last}};
}

inline Schedule scheduleOf(Expr output) {
  return schedule(output.graph(), std::array{output.id()});
}

/// The steps as fusion leaves them.
inline std::vector<Step> stepsOf(const Rewritten& program) {
  std::vector<Placement> placements = placeValues(program.graph, program.outputs);
  std::vector<Stage> stages = buildStages(program.graph, placements);
  return fuse(program.graph, program.outputs, placements, std::move(stages));
}

inline std::string textOf(const Loops& loops) {
  std::ostringstream out;
  out << "for";
  for (size_t d = 0; d < loops.size(); ++d) {
    out << (d > 0 ? "," : "") << (loops[d].inner ? " inner i" : " i") << d << " < "
        << loops[d].extent;
  }
  return out.str();
}

/// One line for each step.
inline std::string textOf(const std::vector<Step>& steps) {
  std::ostringstream out;
  for (const Step& step : steps) {
    if (step.isCall()) out << "call %" << step.call << (step.hasKernel() ? ", " : "");
    if (step.hasKernel()) out << textOf(step.group.loops);
    const char* separator = ": %";
    for (const Member& member : step.group.members) {
      out << std::exchange(separator, ", %") << member.stage.node << " in block " << member.block
          << (member.escapes ? " (stored)" : "");
    }
    out << '\n';
  }
  return out.str();
}

}  // namespace weft::testing
