#pragma once

#include "codegen/instructions.h"
#include "targets/cuda/source/program.h"
#include "targets/cuda/source/text.h"

namespace weft::cuda {

/// Prints instructions that run at one depth of the loops, for all of a thread's lanes.
///
/// It takes for granted the arguments `w`, the loops' positions `i0`, `i1`, ..., the number of
/// lanes in use `n`, and the accumulator `a3` of the Reduce or Scan `v3`. A value that varies along
/// the lanes is a `Vec`.
class RegionPrinter {
 public:
  RegionPrinter(const Program& program, Text& out) : program_(program), out_(out) {}

  /// All but the effects, which must wait until every operand has been read.
  void printValues(std::span<const ValueId> region);
  /// `condition` says whether this thread makes them.
  void printEffects(std::span<const ValueId> region, const std::string& condition);

 private:
  const Instruction& at(ValueId id) const { return program_.kernel.code[id]; }
  bool isVector(ValueId id) const { return program_.lanes > 1 && program_.isContiguous(at(id)); }

  std::string valueOf(ValueId id) const;
  std::string offsetOf(const Access& access, bool with_lane) const;
  std::string pointerOf(ValueId id, bool with_lane) const;
  std::string spilledOf(const Instruction& instruction) const;
  std::string accumulationOf(ValueId id) const;
  std::string expressionOf(ValueId id) const;
  std::string effectOf(ValueId id) const;

  void printVectorAccesses(std::span<const ValueId> accesses);
  void printScanAlongLanes(ValueId id);
  void enterLanes();
  void leaveLanes();

  const Program& program_;
  Text& out_;
  bool is_in_lanes_ = false;
};

}  // namespace weft::cuda
