#include "tests/targets/cpu/machine.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/scope_exit.h"
#include "targets/cpu/llvm/compiler.h"

namespace weft::testing {
namespace {

constexpr size_t kMachineBytes = size_t{256} << 10;
constexpr uintptr_t kEmulatedBase = 0x10000000;

bool isArm(const cpu::Processor& processor) { return processor.triple.starts_with("aarch64"); }

bool isNative(const cpu::Processor& processor) {
  std::istringstream features(processor.features);
  for (std::string feature; std::getline(features, feature, ',');) {
    if (!cpu::Processor::host().has(feature.substr(1))) return false;
  }
  return isArm(processor) == isArm(cpu::Processor::host());
}

}  // namespace

TestMachine::TestMachine(const cpu::Processor& processor)
    : is_native_(isNative(processor)),
      memory_(kMachineBytes),
      base_(is_native_ ? reinterpret_cast<uintptr_t>(memory_.data()) : kEmulatedBase) {}

bool TestMachine::canRun(const cpu::Processor& processor) {
  return isArm(processor) || isNative(processor);
}

uintptr_t TestMachine::put(const std::byte* data, size_t bytes) {
  constexpr size_t kSlack = 128;
  ensure(used_ + bytes + kSlack <= memory_.size(), "the machine is full");
  std::copy_n(data, bytes, &memory_[used_]);
  return base_ + std::exchange(used_, (used_ + bytes + kSlack) / 16 * 16);
}

void TestMachine::run(const std::string& object, const void* first, const void* second) {
  if (!is_native_) return emulate(object, first, second);
  cpu::load(object).as<void (*)(const void*, const void*)>()(first, second);
}

/// Makes a program of the code and the memory, which it writes out at its end.
void TestMachine::emulate(const std::string& object, const void* first, const void* second) {
  const auto folder =
      std::filesystem::temp_directory_path() / ("weft-qemu-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  const ScopeExit clean([&] { std::filesystem::remove_all(folder); });
  std::ofstream(folder / "code.o") << object;
  std::ofstream(folder / "before")
      .write(reinterpret_cast<const char*>(memory_.data()), std::ssize(memory_));
  std::ofstream(folder / "start.s")
      << ".globl _start\n_start:\n"
      << "ldr x0, =" << reinterpret_cast<uintptr_t>(first)
      << "\nldr x1, =" << reinterpret_cast<uintptr_t>(second) << "\nbl " << cpu::kEntry << "\n"
      << "mov x0, 1\nldr x1, =" << base_ << "\nldr x2, =" << memory_.size()
      << "\nmov x8, 64 // write\nsvc 0\n"
      << "mov x0, 0\nmov x8, 93 // exit\nsvc 0\n"
      << ".section .memory, \"aw\"\n.incbin \"before\"\n";
  std::ostringstream command;
  command << "cd " << folder
          << " && aarch64-linux-gnu-as start.s -o start.o && aarch64-linux-gnu-ld "
          << "--section-start=.memory=" << std::hex << base_
          << " start.o code.o -o program && qemu-aarch64 -cpu max program > after";
  // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c)
  ensure(std::system(command.str().c_str()) == 0, "the code did not run under qemu-user");
  std::ifstream(folder / "after")
      .read(reinterpret_cast<char*>(memory_.data()), std::ssize(memory_));
}

}  // namespace weft::testing
