#include "targets/pjrt/executable.h"

#include "support/debug.h"
#include "support/digest.h"
#include "support/scope_exit.h"
#include "targets/pjrt/protos.h"

namespace weft::pjrt {
namespace {

/// An executable maps many more pieces of memory than a kernel does, and a process has only so
/// many.
constexpr size_t kKernelsInExecutable = 16;

Handle<PJRT_Executable> unloaded(const Plugin& plugin,
                                 const Handle<PJRT_LoadedExecutable>& loaded) {
  return plugin.own(
      WEFT_PJRT(plugin, LoadedExecutable_GetExecutable, .loaded_executable = loaded.get())
          .executable);
}

/// The way from a module to an executable, through the disk cache or past it.
class Compilation {
 public:
  Compilation(Client& client, stablehlo::Module module, std::string options, int device,
              Totals& totals)
      : client_(client),
        module_(std::move(module)),
        options_(std::move(options)),
        device_(device),
        totals_(totals) {}

  /// Empty if the plugin cannot store what it compiles.
  std::string compileAndSerialize() {
    compile();
    try {
      const Handle<PJRT_Executable> plain = unloaded(plugin_, loaded_);
      const auto made = WEFT_PJRT(plugin_, Executable_Serialize, .executable = plain.get());
      const ScopeExit free([&] { made.serialized_executable_deleter(made.serialized_executable); });
      return {made.serialized_bytes, made.serialized_bytes_size};
    } catch (const PluginError&) {
      return {};
    }
  }

  MachineCode load(const std::string& stored) {
    try {
      if (!loaded_ && !stored.empty()) {
        loaded_ =
            plugin_.own(WEFT_PJRT(plugin_, Executable_DeserializeAndLoad, .client = client_.handle,
                                  .serialized_executable = stored.data(),
                                  .serialized_executable_size = stored.size())
                            .loaded_executable);
      }
    } catch (const PluginError& error) {
      if (isDebugging(DebugLevel::Compiles)) debugPrint(error.what());
    }
    if (!loaded_) compile();
    return {std::make_shared<Executable>(client_, std::move(loaded_), module_, device_)};
  }

 private:
  void compile() {
    // A plugin that cannot give an argument's memory to a result may refuse to be asked.
    for (bool donates = true; !loaded_; donates = false) {
      std::string text = module_.text(donates);
      constexpr std::string_view kFormat = "mlir";
      const PJRT_Program program{PJRT_Program_STRUCT_SIZE, nullptr,       text.data(), text.size(),
                                 kFormat.data(),           kFormat.size()};
      try {
        loaded_ = plugin_.own(WEFT_PJRT(plugin_, Client_Compile, .client = client_.handle,
                                        .program = &program, .compile_options = options_.data(),
                                        .compile_options_size = options_.size())
                                  .executable);
      } catch (const PluginError& error) {
        if (donates && module_.heading != module_.heading_without_donation) continue;
        ++totals_.refusals;
        if (isDebugging(DebugLevel::Compiles)) debugPrint(error.what());
        client_.raise(error, "this work cannot be compiled");
      }
    }
  }

  Client& client_;
  const Plugin& plugin_ = client_.plugin;
  stablehlo::Module module_;
  std::string options_;
  int device_;
  Totals& totals_;
  Handle<PJRT_LoadedExecutable> loaded_;
};

}  // namespace

KernelCache::Code Executable::request(KernelCache& cache, Client& client, stablehlo::Module module,
                                      int device, Totals& totals) {
  const bool is_partitioned = !module.meshes.empty();
  Ints ids = is_partitioned ? module.meshes[0].devices : Ints{device};
  for (int64_t& id : ids) id = client.device(id).id;
  std::string options = compileOptions(ids, is_partitioned);
  if (isDebugging(DebugLevel::Code)) debugPrint(module.text());
  return cache.request("pjrt " + digestOf(client.identity + options + module.text()), [&] {
    const auto job = std::make_shared<Compilation>(client, std::move(module), std::move(options),
                                                   device, totals);
    return KernelSource{"an executable", "no earlier one has its operations with these shapes",
                        [job] { return job->compileAndSerialize(); },
                        [job](const std::string& stored) { return job->load(stored); },
                        kKernelsInExecutable};
  });
}

Executable::Executable(Client& client, Handle<PJRT_LoadedExecutable> handle,
                       const stablehlo::Module& module, int device)
    : client_(client), handle_(std::move(handle)) {
  for (std::optional<Sharding>& sharding : chosenShardings(module))
    results_.push_back({module.results[results_.size()], std::move(sharding), device});
}

std::vector<std::optional<Sharding>> Executable::chosenShardings(
    const stablehlo::Module& module) const {
  std::vector<std::optional<Sharding>> shardings(module.results.size());
  if (module.meshes.empty()) return shardings;
  const Plugin& plugin = client_.plugin;
  const Handle<PJRT_Executable> plain = unloaded(plugin, handle_);
  // The first call gives the size.
  PJRT_Program program{PJRT_Program_STRUCT_SIZE};
  WEFT_PJRT(plugin, Executable_OptimizedProgram, .executable = plain.get(), .program = &program);
  std::string code(program.code_size, 0);
  program.code = code.data();
  WEFT_PJRT(plugin, Executable_OptimizedProgram, .executable = plain.get(), .program = &program);
  const std::string_view format(program.format, program.format_size);
  if (format != "hlo" && format != "hlo_with_config")
    throw std::runtime_error("the plugin " + plugin.file().name + " does not tell how it shards");

  const std::vector<Parts> all = partsOfResults(code, format != "hlo");
  for (size_t i = 0; i < shardings.size(); ++i) {
    // One sharding may stand for all.
    const Parts& parts = all.at(all.size() == 1 ? 0 : i);
    for (auto mesh = module.meshes.begin(); mesh != module.meshes.end() && !shardings[i]; ++mesh)
      shardings[i] = parts.empty() ? Sharding{*mesh} : Sharding::fromParts(*mesh, parts);
    ensure(shardings[i].has_value(), "a result is sharded along no mesh's axes");
  }
  return shardings;
}

std::vector<Memory> Executable::launch(std::span<const Memory> arguments, IntSpan kept) const {
  const Plugin& plugin = client_.plugin;
  const size_t count = results_[0].devices().size();
  std::vector<PJRT_Buffer*> given(count * arguments.size());
  std::vector<PJRT_Buffer*> made(count * results_.size());
  std::vector<PJRT_Buffer* const*> given_by_device;
  std::vector<PJRT_Buffer**> made_by_device;
  for (size_t d = 0; d < count; ++d) {
    for (size_t i = 0; i < arguments.size(); ++i)
      given[(d * arguments.size()) + i] = Array::of(arguments[i])->part(d);
    given_by_device.push_back(given.data() + (d * arguments.size()));
    made_by_device.push_back(made.data() + (d * results_.size()));
  }
  std::vector<PJRT_Event*> events(count);
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
                              .non_donatable_input_indices = kept.data(),
                              .num_non_donatable_input_indices = kept.size()};
  try {
    WEFT_PJRT(plugin, LoadedExecutable_Execute, .executable = handle_.get(), .options = &options,
              .argument_lists = given_by_device.data(), .num_devices = count,
              .num_args = arguments.size(), .output_lists = made_by_device.data(),
              .device_complete_events = events.data());
  } catch (const PluginError& error) {
    client_.raise(error);
  }
  std::vector<Memory> values;
  values.reserve(results_.size());
  for (const Form& form : results_) {
    std::vector<Handle<PJRT_Buffer>> parts;
    parts.reserve(count);
    for (PJRT_Buffer** of_device : made_by_device)
      parts.push_back(plugin.own(of_device[values.size()]));
    values.push_back(Array::adopt(client_, form, std::move(parts)));
  }
  client_.launched(events);
  return values;
}

}  // namespace weft::pjrt
