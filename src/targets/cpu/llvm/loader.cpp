#include <dlfcn.h>
#include <llvm/ExecutionEngine/RTDyldMemoryManager.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/Memory.h>

#include "targets/cpu/llvm/compiler.h"

namespace weft::cpu {
namespace {

using llvm::sys::Memory;

/// One mapping for all of an object's sections: code reaches its constants by short offsets, and a
/// kernel has nothing writable.
class Image : public llvm::RTDyldMemoryManager {
 public:
  bool needsToReserveAllocationSpace() override { return true; }
  void reserveAllocationSpace(uintptr_t code, llvm::Align code_alignment, uintptr_t constants,
                              llvm::Align constant_alignment, uintptr_t data,
                              llvm::Align data_alignment) override {
    const size_t padding =
        code_alignment.value() + constant_alignment.value() + data_alignment.value();
    std::error_code error;
    block_ = llvm::sys::OwningMemoryBlock(Memory::allocateMappedMemory(
        code + constants + data + padding, nullptr, Memory::MF_READ | Memory::MF_WRITE, error));
    if (error) throw std::bad_alloc();
  }

  uint8_t* allocateCodeSection(uintptr_t size, unsigned alignment, unsigned /*id*/,
                               llvm::StringRef /*name*/) override {
    const size_t start = llvm::alignTo(used_, std::max(alignment, 1U));
    used_ = start + size;
    ensure(used_ <= block_.allocatedSize(), "a kernel outgrew its reservation");
    return static_cast<uint8_t*>(block_.base()) + start;
  }
  uint8_t* allocateDataSection(uintptr_t size, unsigned alignment, unsigned id,
                               llvm::StringRef name, bool /*read_only*/) override {
    return allocateCodeSection(size, alignment, id, name);
  }

  bool finalizeMemory(std::string* /*message*/) override {
    const std::error_code error =
        Memory::protectMappedMemory(block_.getMemoryBlock(), Memory::MF_READ | Memory::MF_EXEC);
    if (error) throw std::system_error(error, "weft may not make its kernels executable");
    return false;
  }

  /// Kernels call only the C library and, on old processors, the compiler's 16-bit conversions.
  uint64_t getSymbolAddress(const std::string& name) override {
    return reinterpret_cast<uint64_t>(dlsym(RTLD_DEFAULT, name.c_str()));
  }

 private:
  llvm::sys::OwningMemoryBlock block_;
  size_t used_ = 0;
};

}  // namespace

MachineCode load(std::string_view object) {
  const auto file = llvm::cantFail(llvm::object::ObjectFile::createObjectFile({object, kEntry}));
  const auto image = std::make_shared<Image>();
  llvm::RuntimeDyld linker(*image, *image);
  linker.loadObject(*file);
  linker.finalizeWithMemoryManagerLocking();
  if (linker.hasError()) throw InternalError(linker.getErrorString().str());
  return {std::shared_ptr<void>(image, linker.getSymbolLocalAddress(kEntry))};
}

}  // namespace weft::cpu
