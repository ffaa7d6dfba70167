// Stands in for NVRTC. The real one has to accept each source for sm_80 and for sm_90, and then the
// host's compiler makes the code that is handed back: its length, and a shared object.

#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>

namespace fs = std::filesystem;

struct _nvrtcProgram {
  std::string source;
  std::string log;
  std::string code;
};

namespace {

template <typename Function>
Function* realFunction(const char* name) {
  static void* const library = [] {
    // NVRTC finds its built-in functions by name alone.
    for (const fs::path& file : fs::directory_iterator(WEFT_NVRTC_FOLDER)) {
      if (file.filename().string().starts_with("libnvrtc-builtins.so"))
        dlopen(file.c_str(), RTLD_NOW);
    }
    return dlopen(WEFT_NVRTC_FOLDER "/libnvrtc.so.13", RTLD_NOW);
  }();
  return reinterpret_cast<Function*>(dlsym(library, name));
}

#define REAL(function) realFunction<decltype(function)>(#function)

std::string contentsOf(const fs::path& file) {
  return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

nvrtcResult compileForGpus(_nvrtcProgram& program, const std::vector<const char*>& given) {
  for (const char* target : {"--gpu-architecture=sm_80", "--gpu-architecture=sm_90"}) {
    std::vector<const char*> options = given;
    for (const char*& option : options) {
      if (std::string_view(option).starts_with("--gpu-architecture=")) option = target;
    }
    // Its cache would need parts of the driver that are not emulated.
    options.push_back("--no-cache");
    nvrtcProgram real = nullptr;
    REAL(nvrtcCreateProgram)(&real, program.source.c_str(), "kernel.cu", 0, nullptr, nullptr);
    nvrtcResult result = REAL(nvrtcCompileProgram)(real, std::ssize(options), options.data());
    size_t size = 0;
    REAL(nvrtcGetProgramLogSize)(real, &size);
    program.log.resize(size);
    REAL(nvrtcGetProgramLog)(real, program.log.data());
    REAL(nvrtcGetCUBINSize)(real, &size);
    REAL(nvrtcDestroyProgram)(&real);
    if (result == NVRTC_SUCCESS && size == 0) result = NVRTC_ERROR_INVALID_OPTION;
    if (result != NVRTC_SUCCESS) return result;
  }
  return NVRTC_SUCCESS;
}

/// A misaligned access traps, as on a GPU, and so does signed overflow.
bool compileForHost(const std::string& source, const fs::path& object) {
  const fs::path draft = object.string() + '.' + std::to_string(gettid());
  const std::string command =
      WEFT_HOST_COMPILER
      " -std=c++17 -w -pipe -ffp-contract=off -fno-exceptions -fno-asynchronous-unwind-tables "
      "-fsanitize=alignment,signed-integer-overflow -fsanitize-undefined-trap-on-error "
      "-fvisibility-inlines-hidden -fPIC -shared -nostdlib -Wl,-z,noseparate-code,-z,norelro "
      "-include '" WEFT_INTRINSICS "' -x c++ - -o '" +
      draft.string() + "'";
  // A copy of the parameter for each thread would take most of the time.
  static const std::regex by_value(R"((weft_kernel\(const [\w ]+) (\w+\)))");
  const size_t entry = source.rfind("weft_kernel(");
  const std::string text =
      source.substr(0, entry) + std::regex_replace(source.substr(entry), by_value, "$1& $2") +
      "extern \"C\" const unsigned long parameter_bytes = sizeOfParameter(weft_kernel);\n"
      "extern \"C\" void run_thread(const void* parameter) { callWith(weft_kernel, parameter); }\n";
  FILE* compiler = popen(command.c_str(), "w");
  if (compiler == nullptr) return false;
  std::fputs(text.c_str(), compiler);
  if (pclose(compiler) != 0) return false;
  fs::rename(draft, object);
  return true;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion)(major, minor); }
const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/,
                               int /*header_count*/, const char* const* /*headers*/,
                               const char* const* /*names*/) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

/// What has passed once is kept in the build folder, for all processes and later runs.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  static const std::string intrinsics = contentsOf(WEFT_INTRINSICS);
  std::string key = intrinsics + program->source;
  for (int i = 0; i < count; ++i) key += options[i];
  const fs::path object =
      fs::path(WEFT_OBJECT_FOLDER) / std::to_string(std::hash<std::string>()(key));
  if (!fs::exists(object)) {
    const nvrtcResult result = compileForGpus(*program, {options, options + count});
    if (result != NVRTC_SUCCESS) return result;
    fs::create_directories(WEFT_OBJECT_FOLDER);
    program->log = "the host's compiler refused it";
    if (!compileForHost(program->source, object)) return NVRTC_ERROR_COMPILATION;
  }
  const std::string bytes = contentsOf(object);
  const size_t size = bytes.size();
  program->code = std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + bytes;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  *size = program->log.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  std::memcpy(log, program->log.c_str(), program->log.size() + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->code.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* code) {
  program->code.copy(code, program->code.size());
  return NVRTC_SUCCESS;
}
