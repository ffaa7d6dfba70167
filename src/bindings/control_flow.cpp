#include "torch/dispatch/control_flow.h"

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "bindings/parts.h"
#include "runtime/record/recorder.h"

namespace weft::python {
namespace {

namespace py = pybind11;
using aten::Tensors;

aten::TensorFunction regionFrom(const py::function& function) {
  return [&function](const Tensors& stand_ins) {
    try {
      Tensors results;
      for (const py::handle result : function(stand_ins)) {
        if (!result.is_none() && !THPVariable_Check(result.ptr()))
          throw Uncapturable("it returns more than tensors");
        results.push_back(result.is_none() ? at::Tensor() : THPVariable_Unpack(result.ptr()));
      }
      return results;
    } catch (const py::error_already_set& error) {
      // The program's own error is raised again if the host gets there.
      if (!error.matches(PyExc_Exception)) throw;
      const std::string message = py::str(error.value());
      throw Uncapturable(message.substr(0, message.find('\n')));
    }
  };
}

std::optional<Tensors> recordLoop(const py::function& body, int64_t trips, const Tensors& carried,
                                  const Tensors& sliced, const Tensors& invariant) {
  return aten::recordLoop("scan", {trips, carried, sliced, invariant}, regionFrom(body));
}

std::optional<Tensors> recordWhile(const py::function& body, const Tensors& carried,
                                   const Tensors& invariant) {
  return aten::recordWhile(carried, invariant, regionFrom(body));
}

std::optional<Tensors> recordBranch(const at::Tensor& predicate, const py::function& if_true,
                                    const py::function& if_false, const Tensors& operands) {
  return aten::recordBranch(predicate, operands, regionFrom(if_true), regionFrom(if_false));
}

}  // namespace

void defineControlFlow(py::module_& module) {
  module.def("record_loop", torch::wrap_pybind_function(recordLoop));
  module.def("record_while", torch::wrap_pybind_function(recordWhile));
  module.def("record_branch", torch::wrap_pybind_function(recordBranch));
}

}  // namespace weft::python
