#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

// Records functions of tensors as the regions of a Loop, a While or a Branch (ir/control_flow.h).
// Each is called once, on stand-ins and below autograd. It may use no device tensor but its
// arguments and the originals of the invariant ones, and must not write to those. It must have no
// effect on the host. An undefined tensor passes for an absent one.
//
// If nothing is returned, nothing has happened, and the caller has to follow the control flow
// itself. That is so on a target that runs none, and for a function that needs a value on the host.

namespace weft::aten {

using Tensors = std::vector<at::Tensor>;
using TensorFunction = std::function<Tensors(const Tensors&)>;

Tensors joined(std::initializer_list<at::TensorList> lists);

/// The body is given the carried values, one slice along the first dimension of each of `sliced`,
/// and the invariant ones. It returns the next carried values, and then those to stack.
struct CountedLoop {
  int64_t trips = 0;
  Tensors carried;
  Tensors sliced;
  Tensors invariant;
  bool is_reversed = false;
};

/// Returns the last carried values, and then the stacks. `name` is an Operator's.
std::optional<Tensors> recordLoop(const char* name, const CountedLoop& loop,
                                  const TensorFunction& body);
/// The same, by calling the body for each trip. Autograd can follow that.
Tensors unroll(const CountedLoop& loop, const TensorFunction& body);

/// The first carried value is one bool, which says whether to make another trip.
std::optional<Tensors> recordWhile(const Tensors& carried, const Tensors& invariant,
                                   const TensorFunction& body);

/// `predicate` is one bool. The two functions have to return tensors of the same types and sizes.
std::optional<Tensors> recordBranch(const at::Tensor& predicate, const Tensors& operands,
                                    const TensorFunction& if_true, const TensorFunction& if_false);

/// Whether the calling thread is recording a loop's body, whose set-up all trips will share.
bool isInLoopBody();

/// Whether it is an ordinary device tensor with elements that kernels can read.
bool isPlainValue(const at::Tensor& tensor);

}  // namespace weft::aten
