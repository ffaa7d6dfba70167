#include "targets/cpu/tiles/kept_factor.h"

#include "support/scope_exit.h"

namespace weft::cpu {

KeptFactor::KeptFactor(std::shared_ptr<const RightFactor> right, Origin origin, const Graph& graph,
                       NodeId call)
    : right_(std::move(right)),
      origin_(std::move(origin)),
      call_(call),
      has_codes_(graph[call].op == Op::ContractCodes) {}

bool KeptFactor::claim(Run& run) const {
  // The call has no value of its own.
  if (!run.value(call_)) run.set(call_, run.bufferOf(origin_.owner()).forms.kept(keyIn(run)));
  return run.value(call_) != nullptr;
}

Memory KeptFactor::packed(Team& team, const Routine::Bindings& bindings) const {
  Run& run = bindings.run;
  if (Memory claimed = run.take(call_)) return claimed;
  const NodeId owner = origin_.owner();
  Buffer& buffer = run.bufferOf(owner);
  Packing packing{keyIn(run), right_->packedBytes()};
  packing.allowance = has_codes_ ? packing.bytes : run.graph().byteCount(owner);
  packing.pack = [&] { return right_->packWhole(team, bindings, true); };
  if (bindings.operand(1) == nullptr) {
    if (Memory kept = buffer.forms.kept(packing.key)) return kept;
    run.set(bindings.operands[1], run.bufferOf(bindings.operands[1]).contents());
  }
  if (owner == bindings.operands[1] && right_->isLossless() &&
      packing.bytes <= 2 * run.graph().byteCount(owner)) {
    packing.unpack = [right = right_](const std::byte* from) { return right->unpackWhole(from); };
  }
  Memory plain = run.take(owner);
  const ScopeExit give_back([&] { run.set(owner, std::move(plain)); });
  return buffer.forms.packed(packing, plain);
}

}  // namespace weft::cpu
