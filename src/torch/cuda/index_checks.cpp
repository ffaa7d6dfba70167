#include "torch/cuda/index_checks.h"

namespace weft::aten {
namespace {

/// The library words the errors for any other.
bool holdsIndices(const Tensor& tensor) {
  return isOnDevice(tensor) && tensor.layout() == at::kStrided && tensor.numel() > 0 &&
         !tensor.is_neg() &&
         (tensor.scalar_type() == at::kLong || tensor.scalar_type() == at::kInt);
}

void checkBelow(const char* name, const Tensor& indices, int64_t end, ErrorKind kind) {
  recordAs(name, [&] {
    const Expr each = read(indices).to(DType::I64);
    check((each < 0) | (each >= number(end, DType::I64)), each, kind, "index ",
          c10::str(" is not in the valid range [0, ", end, ")"));
    return Tensor();
  });
}

void beforeIndexReduce(Arguments arguments) {
  const Tensor& self = arguments[0].toTensor();
  const int64_t dim = arguments[1].toInt();
  const Tensor& indices = arguments[2].toTensor();
  if (holdsIndices(indices) && dim >= -self.dim() && dim < self.dim()) {
    checkBelow("aten::index_reduce", indices, self.size(dim), ErrorKind::Index);
  }
}

void beforeEmbeddingBag(Arguments arguments) {
  constexpr const char* kName = "aten::embedding_bag";
  const Tensor& weight = arguments[0].toTensor();
  const Tensor& indices = arguments[1].toTensor();
  const Tensor& offsets = arguments[2].toTensor();
  if (weight.dim() != 2 || !holdsIndices(indices) || !holdsIndices(offsets) || offsets.dim() != 1) {
    return;
  }
  checkBelow(kName, indices, weight.size(0), ErrorKind::Runtime);
  checkBelow(kName, offsets, indices.numel() + 1, ErrorKind::Runtime);
  if (const int64_t steps = offsets.size(0) - 1; steps > 0) {
    const Tensor starts = offsets.narrow(0, 0, steps);
    const Tensor ends = offsets.narrow(0, 1, steps);
    recordAs(kName, [&] {
      check(read(ends) < read(starts), "the offsets of an embedding bag must not decrease");
      return Tensor();
    });
  }
}

}  // namespace

void addIndexChecks(OperatorTable& table) {
  table.prelude("index_reduce", beforeIndexReduce);
  table.prelude("_embedding_bag", beforeEmbeddingBag);
  table.prelude("_embedding_bag_forward_only", beforeEmbeddingBag);
}

}  // namespace weft::aten
