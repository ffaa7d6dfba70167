#include "ir/append.h"

#include "runtime/memory/room.h"
#include "targets/cpu/tiles/routine.h"

namespace weft::cpu {
namespace {

class AppendRoutine final : public Routine {
 public:
  AppendRoutine(const Graph& graph, NodeId id)
      : shape_(Append::of(graph, id)),
        region_{shape_.rows.sizes, rowMajorStrides(graph.shape(id + 1))},
        element_bytes_(byteSize(graph[id].type)) {}

  void compute(Team& /*team*/, const Bindings& bindings) const override {
    const int64_t start = bindings.scalars[shape_.position_slot] * region_.strides[shape_.dim];
    copyElements(bindings.operand(0) + (start * element_bytes_), region_, bindings.operand(1),
                 shape_.rows, element_bytes_);
    bindings.run.set(call + 1, bindings.run.value(bindings.operands[0]));
  }

 private:
  Append shape_;
  Layout region_;
  int64_t element_bytes_;
};

}  // namespace

std::unique_ptr<Routine> planAppend(const Graph& graph, NodeId id) {
  return std::make_unique<AppendRoutine>(graph, id);
}

}  // namespace weft::cpu
