#include "targets/cpu/processor.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/TargetParser/Host.h>
#include <sys/auxv.h>

#include <map>

#include "targets/cpu/llvm/emitters.h"

namespace weft::cpu {
namespace {

/// Sorted, since the list is part of the key of the kernels on disk.
using Features = std::map<std::string, bool>;

std::string listOf(const Features& features) {
  std::string list;
  for (const auto& [name, is_there] : features)
    list.append(list.empty() ? "" : ",").append(is_there ? "+" : "-").append(name);
  return list;
}

Features reportedFeatures(bool is_arm) {
  Features features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures())
    features[feature.first().str()] = feature.second;
  if (!is_arm) return features;
  // LLVM does not look for these.
  const std::string dots = dotFeaturesOfArm(getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
  for (const llvm::StringRef flag : llvm::split(dots, ','))
    features[flag.drop_front().str()] = flag.front() == '+';
  return features;
}

void hide(llvm::StringRef names, Processor processor, Features& features) {
  processor.features = listOf(features);
  for (const llvm::StringRef name : llvm::split(names, ',')) {
    if (name.trim().empty()) continue;
    if (!features.contains(name.trim().str())) {
      throw std::invalid_argument(
          "WEFT_HIDE_FEATURES names '" + name.str() +
          "', which is not one of LLVM's features of this kind of processor");
    }
    processor.features += ",-" + name.trim().str();
  }
  const llvm::MCSubtargetInfo& left = *machineFor(processor).getMCSubtargetInfo();
  for (auto& [name, is_there] : features) is_there = is_there && left.checkFeatures('+' + name);
}

}  // namespace

std::string dotFeaturesOfArm(uint64_t hwcap, uint64_t hwcap2) {
  const auto bit = [](uint64_t word, unsigned number) { return ((word >> number) & 1U) != 0; };
  // HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_BF16, which only Arm's own headers define.
  return listOf(
      {{"dotprod", bit(hwcap, 20)}, {"i8mm", bit(hwcap2, 13)}, {"bf16", bit(hwcap2, 14)}});
}

const Processor& Processor::host() {
  static const Processor host = [] {
    Processor processor{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str()};
    Features features = reportedFeatures(processor.triple.starts_with("aarch64"));
    if (const char* hidden = std::getenv("WEFT_HIDE_FEATURES")) hide(hidden, processor, features);
    processor.features = listOf(features);
    return processor;
  }();
  return host;
}

}  // namespace weft::cpu
