#include "torch/sparse/registration.h"

#include <set>

#include "torch/dispatch/call_device.h"
#include "torch/library/call.h"
#include "torch/sparse/coo.h"

namespace weft::aten {
namespace {

using c10::DispatchKey;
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

bool isAmong(const Names& names, const c10::OperatorHandle& op) {
  std::string_view name = op.operator_name().name;
  name.remove_prefix(name.rfind(':') + 1);
  if (name.ends_with('_')) name.remove_suffix(1);
  return names.contains(name);
}

/// Tries a composition, and then PyTorch's kernel under `portable_key`, or else a library call.
class SparseKernel final : public c10::OperatorKernel {
 public:
  SparseKernel(OperatorTable::Handler composition, std::optional<DispatchKey> portable_key)
      : composition_(std::move(composition)), portable_key_(portable_key) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) const {
    const size_t count = op.schema().arguments().size();
    const Arguments arguments = torch::jit::last(*stack, count);
    const OnDeviceOfCall on_device(arguments);
    Results results;
    try {
      if (composition_ && !on_device.spansDevices()) composition_(arguments, results);
    } catch (const Declined&) {  // NOLINT(bugprone-empty-catch): there are no results then.
    }
    if (!results.empty()) {
      torch::jit::drop(*stack, count);
      stack->emplace_back(std::move(results[0]));
    } else if (portable_key_) {
      op.callBoxedForDispatchKey(*portable_key_, *stack);
    } else {
      callAtOnce(op, stack);
    }
  }

 private:
  OperatorTable::Handler composition_;
  std::optional<DispatchKey> portable_key_;
};

void install(torch::Library& library, const c10::OperatorHandle& op,
             OperatorTable::Handler composition, std::optional<DispatchKey> portable_key) {
  library.impl(shortName(op).c_str(),
               torch::CppFunction::makeFromBoxedFunctor(
                   std::make_unique<SparseKernel>(std::move(composition), portable_key)));
}

}  // namespace

void registerSparseTensors() {
  entries::registerOperators();
  OperatorTable table(makeLibrary("aten", DispatchKey::SparsePrivateUse1));
  addSparseStructure(table);
  addSparseArithmetic(table);
  addSparseProducts(table);
  torch::Library& dense = makeLibrary("aten", DispatchKey::PrivateUse1);
  torch::Library& compressed = makeLibrary("aten", DispatchKey::SparseCsrPrivateUse1);

  for (const c10::OperatorHandle& op : operatorsIn("aten")) {
    const auto entry = table.entries().find(shortName(op));
    const OperatorTable::Handler composition =
        entry == table.entries().end() ? nullptr : entry->second.composition;
    const bool is_portable = isAmong(kPortableInAnyLayout, op);
    // PyTorch's kernel for every device is right unless the CPU's sparse tensors have their own.
    const bool has_own = op.hasKernelForDispatchKey(DispatchKey::SparseCPU);
    if (has_own || composition) {
      std::optional<DispatchKey> portable_key;
      if (is_portable || isAmong(kPortableInCoo, op)) portable_key = DispatchKey::SparseCPU;
      if (!has_own) portable_key = DispatchKey::CompositeExplicitAutograd;
      ensure(!portable_key || op.hasKernelForDispatchKey(*portable_key),
             "a sparse operator has no kernel to fall back on");
      install(table.library(), op, composition, portable_key);
    }
    if (op.hasKernelForDispatchKey(DispatchKey::SparseCsrCPU)) {
      install(compressed, op, nullptr,
              is_portable ? std::optional(DispatchKey::SparseCsrCPU) : std::nullopt);
    }
    if (composition && op.operator_name().name == "aten::_to_sparse")
      install(dense, op, composition, std::nullopt);
  }
  for (const DispatchKey key :
       {DispatchKey::SparsePrivateUse1, DispatchKey::SparseCsrPrivateUse1}) {
    makeLibrary("_", key).fallback(torch::CppFunction::makeFromBoxedFunction<callAtOnce>());
  }
}

}  // namespace weft::aten
