// Makes "xla" another name for the device, on request.
//
// PyTorch parses a device's name in one constructor, by a fixed table, and has no hook there.
// Kernels on its XLA key would come too late: `x.to("xla")` would copy what is on the device
// already, and `torch.device("xla")` would equal no tensor's device. So the Python bindings are
// linked to another constructor, in the table through which they call that one.

#include <link.h>
#include <sys/mman.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/Exceptions.h>
#include <unistd.h>

#include "bindings/parts.h"

namespace weft::python {
namespace {

namespace py = pybind11;

constexpr std::string_view kAlias = "xla";
/// `c10::Device::Device(const std::string&)`
constexpr std::string_view kParsingConstructor =
    "_ZN3c106DeviceC1ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";

void parseWithAlias(c10::Device* place, const std::string& name) {
  const c10::Device parsed(name);
  const bool is_alias = name.starts_with(kAlias);
  std::construct_at(place, is_alias ? c10::kPrivateUse1 : parsed.type(), parsed.index());
}

/// A shared library, as the dynamic linker has mapped it.
class MappedLibrary {
 public:
  explicit MappedLibrary(const void* inside) {
    std::pair search(this, reinterpret_cast<uintptr_t>(inside));
    const auto visit = [](dl_phdr_info* info, size_t /*size*/, void* data) -> int {
      const auto [self, address] = *static_cast<decltype(search)*>(data);
      self->base_ = info->dlpi_addr;
      self->segments_ = {info->dlpi_phdr, info->dlpi_phnum};
      return self->isIn(PT_LOAD, address) ? 1 : 0;
    };
    TORCH_CHECK(dl_iterate_phdr(visit, &search) == 1, "no library holds PyTorch's bindings");
  }

  /// Has its calls of an imported function go to another. Returns whether it has any.
  bool relink(std::string_view symbol, uintptr_t function) const {
    const auto* symbols = std::bit_cast<const ElfW(Sym)*>(entry(DT_SYMTAB));
    const auto* names = std::bit_cast<const char*>(entry(DT_STRTAB));
    bool is_found = false;
    for (const auto& [start, bytes] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
      for (const ElfW(Rela) & slot : std::span(std::bit_cast<const ElfW(Rela)*>(entry(start)),
                                               entry(bytes) / sizeof(ElfW(Rela)))) {
        if (names + symbols[ELF64_R_SYM(slot.r_info)].st_name != symbol) continue;
        overwrite(base_ + slot.r_offset, function);
        is_found = true;
      }
    }
    return is_found;
  }

 private:
  bool isIn(ElfW(Word) type, uintptr_t address) const {
    return std::ranges::any_of(segments_, [&](const ElfW(Phdr) & segment) {
      return segment.p_type == type && address - base_ - segment.p_vaddr < segment.p_memsz;
    });
  }

  /// Of the dynamic section, whose addresses glibc has made absolute.
  uintptr_t entry(int64_t tag) const {
    const auto dynamic = std::ranges::find(segments_, PT_DYNAMIC, &ElfW(Phdr)::p_type);
    const auto* each = std::bit_cast<const ElfW(Dyn)*>(base_ + dynamic->p_vaddr);
    while (each->d_tag != tag && each->d_tag != DT_NULL) ++each;
    return each->d_tag == tag ? each->d_un.d_val : 0;
  }

  void overwrite(uintptr_t address, uintptr_t value) const {
    const auto size = static_cast<uintptr_t>(getpagesize());
    const uintptr_t start = address / size * size;
    auto* page = std::bit_cast<void*>(start);
    TORCH_CHECK(mprotect(page, size, PROT_READ | PROT_WRITE) == 0,
                "the system does not let weft give the device the name \"xla\"");
    *std::bit_cast<uintptr_t*>(address) = value;
    // The linker protects only the pages that end within this segment.
    if (isIn(PT_GNU_RELRO, start + size - 1)) mprotect(page, size, PROT_READ);
  }

  uintptr_t base_ = 0;
  std::span<const ElfW(Phdr)> segments_;
};

getter plain_type_getter = nullptr;
PyObject* type_for_programs = nullptr;
PyObject* library_folders = nullptr;

/// A library that saw "xla" would take the paths that it has for PyTorch/XLA's own tensors.
bool isCalledByProgram() {
  PyObject* globals = PyEval_GetGlobals();
  if (globals == nullptr) return false;
  PyObject* file = PyDict_GetItemString(globals, "__file__");
  if (file == nullptr || PyUnicode_Check(file) == 0) {
    PyObject* name = PyDict_GetItemString(globals, "__name__");
    return name != nullptr && py::handle(name).equal(py::str("__main__"));
  }
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(library_folders); ++i) {
    PyObject* folder = PyTuple_GET_ITEM(library_folders, i);
    if (PyUnicode_Tailmatch(file, folder, 0, PY_SSIZE_T_MAX, -1) == 1) return false;
  }
  return true;
}

PyObject* typeOfDevice(PyObject* self, void* closure) {
  HANDLE_TH_ERRORS
  if (reinterpret_cast<THPDevice*>(self)->device.is_privateuseone() && isCalledByProgram())
    return Py_NewRef(type_for_programs);
  return plain_type_getter(self, closure);
  END_HANDLE_TH_ERRORS
}

/// `device.type` becomes `type`, except in files that are within one of `folders`.
void addXlaName(const py::object& type, const py::tuple& folders) {
  if (plain_type_getter != nullptr) return;
  PyObject* found = PyDict_GetItemString(THPDeviceType.tp_dict, "type");
  TORCH_CHECK(found != nullptr && Py_IS_TYPE(found, &PyGetSetDescr_Type) &&
                  MappedLibrary(&THPDeviceType)
                      .relink(kParsingConstructor, reinterpret_cast<uintptr_t>(&parseWithAlias)),
              "this build of PyTorch does not let weft give the device the name \"xla\"");
  type_for_programs = Py_NewRef(type.ptr());
  library_folders = Py_NewRef(folders.ptr());
  // PyTorch's own entry is read-only.
  auto* descriptor = reinterpret_cast<PyGetSetDescrObject*>(found);
  static PyGetSetDef property = *descriptor->d_getset;
  plain_type_getter = std::exchange(property.get, typeOfDevice);
  descriptor->d_getset = &property;
}

}  // namespace

void defineDeviceAlias(py::module_& module) { module.def("add_xla_name", addXlaName); }

}  // namespace weft::python
