#include "targets/pjrt/discovery.h"

#include <algorithm>
#include <vector>

#include "support/shared_library.h"

namespace weft::pjrt {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entriesOf(const fs::path& folder) {
  std::error_code ignored;
  std::vector<fs::path> entries(fs::directory_iterator(folder, ignored), {});
  std::ranges::sort(entries);
  return entries;
}

/// Of two with one name, the first hides the other, as for an import.
std::vector<PluginFile> installedPlugins(std::span<const fs::path> folders) {
  std::vector<PluginFile> found;
  const auto add = [&](const fs::path& file) {
    const std::string name = file.parent_path().filename();
    if (std::ranges::count(found, name, &PluginFile::name) == 0) found.push_back({name, file});
  };
  for (const fs::path& folder : folders) {
    for (const char* space : {"xla_plugins", "jax_plugins"}) {
      for (const fs::path& package : entriesOf(folder / space)) {
        for (const fs::path& file : entriesOf(package)) {
          if (file.extension() == ".so") add(file);
        }
      }
    }
    std::error_code ignored;
    if (const fs::path tpu = folder / "libtpu" / "libtpu.so"; fs::exists(tpu, ignored)) add(tpu);
  }
  return found;
}

std::string namesOf(const std::vector<PluginFile>& plugins) {
  std::string names;
  for (const PluginFile& plugin : plugins) names += (names.empty() ? "" : ", ") + plugin.name;
  return names;
}

}  // namespace

PluginFile findPlugin(const std::string& wanted, std::span<const fs::path> folders) {
  if (wanted.find('/') != std::string::npos || wanted.ends_with(".so")) {
    std::error_code ignored;
    if (!fs::is_regular_file(wanted, ignored))
      throw Unavailable("WEFT_PJRT_PLUGIN names " + wanted + ", which is not a file");
    return {fs::path(wanted).stem(), fs::absolute(wanted)};
  }
  const std::vector<PluginFile> installed = installedPlugins(folders);
  if (installed.empty()) {
    throw Unavailable(
        "no PJRT plugin is installed. Install your accelerator's, or the CPU's with `pip install "
        "\"torch-weft[pjrt]\"`, or set WEFT_PJRT_PLUGIN to the path of one");
  }
  if (const auto exact = std::ranges::find(installed, wanted, &PluginFile::name);
      exact != installed.end()) {
    return *exact;
  }
  std::vector<PluginFile> matching = installed;
  std::erase_if(matching, [&](const auto& p) { return p.name.find(wanted) == std::string::npos; });
  if (matching.size() == 1) return matching[0];
  throw Unavailable(
      matching.empty()
          ? "no PJRT plugin is called '" + wanted +
                "'. Set WEFT_PJRT_PLUGIN to a path, or to one of: " + namesOf(installed)
          : "there are several PJRT plugins. Set WEFT_PJRT_PLUGIN to one of: " + namesOf(matching));
}

}  // namespace weft::pjrt
