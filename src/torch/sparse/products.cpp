// A COO matrix times a dense one, and its gradients.

#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/_sparse_addmm.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/_sparse_mm.h>
#include <torch/csrc/autograd/custom_function.h>

#include "torch/ops/boxed_kernels.h"
#include "torch/sparse/coo.h"

namespace weft::aten {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

bool isMultipliable(const Tensor& sparse, const Tensor& dense) {
  return sparse.is_sparse() && sparse.dim() == 2 && sparse.dense_dim() == 0 &&
         dense.layout() == at::kStrided && dense.dim() == 2 && isOnDevice(sparse) &&
         isOnDevice(dense) && sparse.dtype() == dense.dtype() &&
         (dense.scalar_type() == at::kFloat || dense.scalar_type() == at::kDouble) &&
         !dense.is_neg() && !dense._is_zerotensor() && sparse.size(1) == dense.size(0);
}

Tensor sparseProduct(const Tensor& left, const Tensor& right) {
  if (left.layout() == at::kStrided && left.dim() == 2 && right.is_sparse() && right.dim() == 2 &&
      right.dense_dim() == 0) {
    require(isMultipliable(right.t(), left.t()));
    return sparseProduct(right.t(), left.t()).t().contiguous();
  }
  require(isMultipliable(left, right));
  const Coo matrix(left);
  return entries::times(matrix.indices, matrix.values, left.size(0), right);
}

Tensor addSparseProduct(const Tensor& self, const Tensor& left, const Tensor& right,
                        const Scalar& beta, const Scalar& alpha) {
  require(isMultipliable(left, right) && self.layout() == at::kStrided && isOnDevice(self) &&
          self.dtype() == right.dtype() &&
          at::is_expandable_to(self.sizes(), {left.size(0), right.size(1)}) && !beta.isComplex() &&
          !alpha.isComplex());
  Tensor product = sparseProduct(left, right);
  if (!alpha.equal(1)) product = product * alpha;
  return beta.equal(0) ? product : product.add(self, beta);
}

/// PyTorch's gradient for the sparse factor is a dense product, which it then masks.
struct ProductOfTrainedMatrix : torch::autograd::Function<ProductOfTrainedMatrix> {
  static Tensor forward(AutogradContext* context, const Tensor& sparse, const Tensor& dense) {
    context->save_for_backward({sparse, dense});
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return sparse.mm(dense);
  }

  static variable_list backward(AutogradContext* context, variable_list grads) {
    const variable_list saved = context->get_saved_variables();
    const Tensor& grad = grads[0];
    const Tensor places = saved[0].detach().coalesce()._indices();
    const Tensor dots =
        (grad.index_select(0, places.select(0, 0)) * saved[1].index_select(0, places.select(0, 1)))
            .sum(1);
    return {at::_sparse_coo_tensor_unsafe(places, dots, saved[0].sizes(), saved[0].options(),
                                          /*is_coalesced=*/true),
            context->needs_input_grad(1) ? at::_sparse_mm(saved[0].t(), grad) : Tensor()};
  }
};

void differentiableProduct(const OperatorHandle& op, Stack* stack) {
  const Arguments arguments = argumentsOn(*stack, op);
  const Tensor& self = arguments[0].toTensor();
  const Tensor& sparse = arguments[1].toTensor();
  const Tensor& dense = arguments[2].toTensor();
  if (!at::GradMode::is_enabled() || !sparse.requires_grad() || !isMultipliable(sparse, dense) ||
      !at::is_expandable_to(self.sizes(), {sparse.size(0), dense.size(1)}) ||
      self.dtype() != dense.dtype()) {
    op.callBoxedForDispatchKey(DispatchKey::Autograd, *stack);
    return;
  }
  const Scalar beta = arguments[3].toScalar();
  Tensor result = ProductOfTrainedMatrix::apply(sparse, dense) * arguments[4].toScalar();
  // A zero weight hides NaN and infinities.
  if (!beta.equal(0) || self.requires_grad())
    result = result.add(beta.equal(0) ? self.nan_to_num(0, 0, 0) : self, beta);
  torch::jit::drop(*stack, arguments.size());
  stack->emplace_back(std::move(result));
}

}  // namespace

void addSparseProducts(OperatorTable& table) {
  table.compose("mm", sparseProduct);
  table.compose("addmm", addSparseProduct);
  makeLibrary("aten", c10::DispatchKey::AutogradPrivateUse1)
      .impl("_sparse_addmm", torch::CppFunction::makeFromBoxedFunction<differentiableProduct>());
}

}  // namespace weft::aten
