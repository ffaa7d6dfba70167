#pragma once

#include <unordered_map>

#include "passes/stage.h"

namespace weft {

/// Appends to a Body, and returns the earlier instruction when an equal one is there already.
class BodyBuilder {
 public:
  ValueId add(const Instruction& instruction);
  ValueId add(Instruction instruction, const Affine& address);

  const Instruction& operator[](ValueId id) const { return body_.code[id]; }
  Body finish() { return std::move(body_); }

 private:
  struct Hash {
    size_t operator()(const Instruction& instruction) const;
  };

  Body body_;
  std::unordered_map<Instruction, ValueId, Hash> known_;
};

}  // namespace weft
