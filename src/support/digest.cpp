#include "support/digest.h"

#include <link.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>

#include <algorithm>
#include <span>

namespace weft {
namespace {

std::string_view buildIdAmong(std::string_view notes, size_t alignment) {
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) note{};
    std::memcpy(&note, notes.data(), sizeof(note));
    const size_t start = llvm::alignTo(sizeof(note) + note.n_namesz, alignment);
    const size_t end = llvm::alignTo(start + note.n_descsz, alignment);
    if (end > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof(note)).starts_with(ELF_NOTE_GNU)) {
      return notes.substr(start, note.n_descsz);
    }
    notes.remove_prefix(end);
  }
  return {};
}

/// It reads the loaded image, since the file may have been replaced by an upgrade.
int findOwnBuildId(dl_phdr_info* image, size_t /*size*/, void* result) {
  const std::span segments(image->dlpi_phdr, image->dlpi_phnum);
  const auto holds_this_code = [&](const ElfW(Phdr) & segment) {
    const auto here = reinterpret_cast<uintptr_t>(&findOwnBuildId);
    return segment.p_type == PT_LOAD && here - image->dlpi_addr - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_this_code)) return 0;
  for (const auto& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const auto* notes = reinterpret_cast<const char*>(image->dlpi_addr + segment.p_vaddr);
    *static_cast<std::string*>(result) +=
        buildIdAmong({notes, segment.p_memsz}, std::max<size_t>(segment.p_align, 4));
  }
  return 1;
}

}  // namespace

std::string digestOf(std::string_view bytes) {
  return llvm::toHex(llvm::BLAKE3::hash<kDigestLength / 2>(llvm::arrayRefFromStringRef(bytes)),
                     /*LowerCase=*/true);
}

std::string buildId() {
  std::string build;
  dl_iterate_phdr(findOwnBuildId, &build);
  return build;
}

}  // namespace weft
