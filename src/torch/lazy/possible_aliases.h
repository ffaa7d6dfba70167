#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

// Whether `reshape`, `flatten`, `contiguous` and `coalesce` copy can depend on a symbol. They then
// do copy, and the copy is linked to its base. A write to either is repeated on the other, if the
// sizes turn out to be ones for which eager would have returned an alias.

namespace weft::aten {

void registerPossibleAliases();

/// The device tensors that a call writes to. It is empty in a program that has no links.
std::vector<at::Tensor> targetsToPassOn(const c10::OperatorHandle& op,
                                        const torch::jit::Stack& stack);
/// Whether a write to a dense tensor has to be passed on.
bool hasPossibleAlias(const at::Tensor& tensor);
/// Comes after a write. It does not wait, unless the tensor is sparse.
void passOnWrite(const at::Tensor& written);

/// For a COO tensor whose flag is clear because its count of entries was a symbol: the count below
/// which eager's is set. That is 2, unless it has been declared.
int64_t coalescedBelow(const at::Tensor& sparse);
/// Clears the flag.
void declareCoalescedBelow(const at::Tensor& sparse, int64_t count);

}  // namespace weft::aten
