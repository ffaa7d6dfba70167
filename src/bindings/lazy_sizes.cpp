#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "bindings/parts.h"
#include "torch/lazy/interception.h"
#include "torch/lazy/postpone.h"
#include "torch/lazy/size_node.h"

namespace weft::python {
namespace {

namespace py = pybind11;
using aten::SizeNode;

c10::IValue numberBehind(const at::Tensor& wrapped) {
  const py::gil_scoped_acquire held;
  const py::object node = py::getattr(py::getattr(py::cast(wrapped), "_wrapped_number", py::none()),
                                      "node", py::none());
  if (!py::isinstance<SizeNode>(node)) return {};
  const auto own = node.cast<c10::SymNode>();
  return own->is_bool() ? c10::IValue(c10::SymBool(own)) : c10::IValue(c10::SymInt(own));
}

bool expectTrue(SizeNode& node, const py::args& /*place*/) {
  if (node.is_constant()) return node.bool_();
  aten::assertLater(std::get<Condition>(node.value()));
  return true;
}

}  // namespace

void defineLazySizes(py::module_& module) {
  py::class_<SizeNode, c10::SymNodeImpl, c10::intrusive_ptr<SizeNode>>(module, "SizeNode")
      .def("known_truth", &SizeNode::constant_bool)
      .def("expect_true", expectTrue);
  module.def("enter_lazy_sizes", [] {
    aten::Interpreter interpreter = aten::interpreter();
    if (std::exchange(interpreter.number_behind, numberBehind) != numberBehind)
      aten::setInterpreter(interpreter);
    aten::enterLazySizes();
  });
  module.def("leave_lazy_sizes", aten::leaveLazySizes);
}

}  // namespace weft::python
