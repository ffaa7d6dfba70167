#include "torch/dispatch/operator_table.h"

#include <set>

#include "torch/dispatch/boxed_kernels.h"
#include "torch/dispatch/call_device.h"
#include "torch/library/call.h"
#include "torch/sparse/coo.h"

namespace weft::aten {
namespace {

using Names = std::set<std::string_view>;

// PyTorch's kernels for these touch no element themselves, but only call operators on the parts. So
// they serve the device as they stand. Each name covers its in-place and `out=` forms.
const Names kPortableInAnyLayout{
    "_nnz",     "abs",          "asin",  "asinh",       "atan",    "atanh",
    "ceil",     "ccol_indices", "clone", "col_indices", "copy",    "crow_indices",
    "deg2rad",  "dense_dim",    "empty", "empty_like",  "erf",     "erfinv",
    "expm1",    "floor",        "frac",  "is_pinned",   "isinf",   "isnan",
    "isneginf", "isposinf",     "log1p", "neg",         "rad2deg", "relu",
    "round",    "row_indices",  "sgn",   "sign",        "signbit", "sin",
    "sinh",     "sparse_dim",   "sqrt",  "tan",         "tanh",    "threshold_backward",
    "trunc",    "values",       "zero"};
const Names kPortableInCoo{"_coalesced",
                           "_dimI",
                           "_dimV",
                           "_indices",
                           "_sparse_coo_tensor_with_dims",
                           "_sparse_coo_tensor_with_dims_and_tensors",
                           "_values",
                           "copy_sparse_to_sparse",
                           "div",
                           "indices",
                           "is_coalesced",
                           "nan_to_num",
                           "permute",
                           "pow",
                           "resize_as_sparse",
                           "sparse_resize",
                           "sparse_resize_and_clear",
                           "sum",
                           "unsqueeze",
                           "zeros"};

/// Tries a composition, and then PyTorch's kernel under `portable_key`, or else a library call.
void installSparse(DispatchKey key, const OperatorHandle& op,
                   const OperatorTable::Handler& composition,
                   std::optional<DispatchKey> portable_key) {
  installKernel(key, op, [=](const OperatorHandle& called, auto /*keys*/, Stack& stack) {
    const OnDeviceOfCall on_device(argumentsOn(stack, called));
    if (!on_device.spansDevices() && tryHandler(composition, called, stack)) return;
    if (portable_key) return called.callBoxedForDispatchKey(*portable_key, stack);
    callAtOnce(called, &stack);
  });
}

}  // namespace

void registerSparseTensors() {
  entries::registerOperators();
  OperatorTable table(makeLibrary("aten", DispatchKey::SparsePrivateUse1));
  addSparseStructure(table);
  addSparseArithmetic(table);
  addSparseProducts(table);
  for (const OperatorHandle& op : operatorsIn("aten")) {
    const OperatorTable::Handler composition = entryOf(table, op).composition;
    const bool is_portable = kPortableInAnyLayout.contains(baseName(op));
    // PyTorch's kernel for every device is right unless the CPU's sparse tensors have their own.
    const bool has_own = op.hasKernelForDispatchKey(DispatchKey::SparseCPU);
    if (has_own || composition) {
      std::optional<DispatchKey> portable_key;
      if (is_portable || kPortableInCoo.contains(baseName(op)))
        portable_key = DispatchKey::SparseCPU;
      if (!has_own) portable_key = DispatchKey::CompositeExplicitAutograd;
      ensure(!portable_key || op.hasKernelForDispatchKey(*portable_key),
             "a sparse operator has no kernel to fall back on");
      installSparse(DispatchKey::SparsePrivateUse1, op, composition, portable_key);
    }
    if (op.hasKernelForDispatchKey(DispatchKey::SparseCsrCPU)) {
      installSparse(DispatchKey::SparseCsrPrivateUse1, op, nullptr,
                    is_portable ? std::optional(DispatchKey::SparseCsrCPU) : std::nullopt);
    }
    if (composition && op.operator_name().name == "aten::_to_sparse")
      installSparse(DispatchKey::PrivateUse1, op, composition, std::nullopt);
  }
  for (const DispatchKey key :
       {DispatchKey::SparsePrivateUse1, DispatchKey::SparseCsrPrivateUse1}) {
    makeLibrary("_", key).fallback(torch::CppFunction::makeFromBoxedFunction<callAtOnce>());
  }
}

}  // namespace weft::aten
