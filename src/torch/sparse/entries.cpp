#include "torch/sparse/entries.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/where.h>

#include "ir/sparse_product.h"
#include "torch/device/selection.h"
#include "torch/dispatch/operator_table.h"
#include "torch/ops/masks.h"

namespace weft::aten::entries {
namespace {

std::string outsideOf(at::IntArrayRef sizes) {
  return c10::str(" is outside a sparse tensor of size ", sizes);
}

Tensor checkIndices(const Tensor& indices, at::IntArrayRef sizes) {
  for (size_t d = 0; d < sizes.size() && indices.numel() > 0; ++d) {
    const Tensor row = indices[static_cast<int64_t>(d)];
    recordAs("weft::sparse_indices", [&] {
      const Expr each = read(row);
      check((each < 0) | (each >= number(sizes[d], DType::I64)), each, ErrorKind::Runtime, "index ",
            outsideOf(sizes));
      return Tensor();
    });
  }
  return indices.clone();
}

/// Row-major positions, in which the dimension `skipped` does not count.
Tensor keysOf(const Tensor& indices, at::IntArrayRef sizes, int64_t skipped = -1) {
  checkIndices(indices, sizes);
  Tensor keys = indices.new_zeros({indices.size(1)});
  for (int64_t d = 0; d < indices.size(0); ++d) {
    if (d != skipped) keys = (keys * sizes[d]) + indices[d];
  }
  return keys;
}

std::tuple<Tensor, Tensor> coalesceEntries(const Tensor& indices, const Tensor& values,
                                           at::IntArrayRef sizes) {
  const Tensor keys = keysOf(indices, sizes);
  if (values.size(0) < 2)
    return {indices.clone(at::MemoryFormat::Contiguous),
            values.clone(at::MemoryFormat::Contiguous)};
  const Runs runs(keys);
  const Tensor firsts = runs.order.masked_select(runs.is_first);
  Ints kept = values.sizes().vec();
  kept[0] = firsts.size(0);
  return {indices.index_select(1, firsts),
          values.new_zeros(kept).index_add_(0, runs.numbers(), values)};
}

Tensor findEntries(const Tensor& indices, const Tensor& wanted, at::IntArrayRef sizes) {
  const Tensor keys =
      at::cat({keysOf(indices, sizes), indices.new_full({1}, std::numeric_limits<int64_t>::max())});
  Tensor sought = keysOf(wanted, sizes);
  if (sought.numel() == 0) return sought;
  const Tensor places = at::searchsorted(keys, sought);
  return at::where(keys.index_select(0, places) == sought, places, indices.size(1));
}

Tensor numberLines(const Tensor& indices, at::IntArrayRef sizes, int64_t dim) {
  const Tensor keys = keysOf(indices, sizes, dim);
  return keys.numel() == 0 ? keys : Runs(keys).numbers();
}

Tensor multiply(const Tensor& indices, const Tensor& values, int64_t rows, const Tensor& dense) {
  const Ints sizes{rows, dense.size(0)};
  if (values.numel() == 0 || rows == 0 || dense.numel() == 0) {
    checkIndices(indices, sizes);
    return dense.new_zeros({rows, dense.size(1)});
  }
  if (!capabilities().generates_products) {
    // This fuses into one kernel, which adds each entry's row to the result's.
    checkIndices(indices, sizes);
    return dense.new_zeros({rows, dense.size(1)})
        .index_add_(0, indices[0], dense.index_select(0, indices[1]) * values.unsqueeze(1));
  }
  return recordAs("weft::sparse_mm", [&] {
    const int64_t error = recorder().addError({ErrorKind::Runtime, "index ", outsideOf(sizes)});
    return tensorOf(multiplySparse(rows, read(indices), read(values), read(dense), error));
  });
}

template <auto& Kernel, typename... Arguments>
auto dispatch(const char* name, const Arguments&... arguments) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow(name, "")
                             .typed<std::remove_reference_t<decltype(Kernel)>>();
  return op.call(arguments...);
}

}  // namespace

void registerOperators() {
  // Never destroyed, like the other libraries.
  auto& schemas =
      *new torch::Library(torch::Library::DEF, "_weft", std::nullopt, __FILE__, __LINE__);
  torch::Library& kernels = makeLibrary("_weft", c10::DispatchKey::PrivateUse1);
  const auto define = [&](const std::string& schema, auto kernel) {
    schemas.def(schema.c_str());
    kernels.impl(schema.substr(0, schema.find('(')).c_str(), kernel);
  };
  define("checked(Tensor indices, int[] sizes) -> Tensor", checkIndices);
  define("coalesced(Tensor indices, Tensor values, int[] sizes) -> (Tensor, Tensor)",
         coalesceEntries);
  define("find(Tensor indices, Tensor wanted, int[] sizes) -> Tensor", findEntries);
  define("lines_along(Tensor indices, int[] sizes, int dim) -> Tensor", numberLines);
  define("times(Tensor indices, Tensor values, int rows, Tensor dense) -> Tensor", multiply);
}

Tensor checked(const Tensor& indices, at::IntArrayRef sizes) {
  return dispatch<checkIndices>("_weft::checked", indices, sizes);
}

std::tuple<Tensor, Tensor> coalesced(const Tensor& indices, const Tensor& values,
                                     at::IntArrayRef sizes) {
  return dispatch<coalesceEntries>("_weft::coalesced", indices, values, sizes);
}

Tensor find(const Tensor& indices, const Tensor& wanted, at::IntArrayRef sizes) {
  return dispatch<findEntries>("_weft::find", indices, wanted, sizes);
}

Tensor linesAlong(const Tensor& indices, at::IntArrayRef sizes, int64_t dim) {
  return dispatch<numberLines>("_weft::lines_along", indices, sizes, dim);
}

Tensor times(const Tensor& indices, const Tensor& values, int64_t rows, const Tensor& dense) {
  return dispatch<multiply>("_weft::times", indices, values, rows, dense);
}

}  // namespace weft::aten::entries
