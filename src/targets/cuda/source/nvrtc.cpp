#include "targets/cuda/source/nvrtc.h"

#include <memory>
#include <vector>

#include "targets/cuda/source/text.h"

namespace weft::cuda {
namespace {

/// The part of nvrtc.h that is used. Each function returns 0 if it succeeds.
struct Nvrtc {
  SharedLibrary library{"NVRTC", {"libnvrtc.so.13", "libnvrtc.so.12"}};
  int (*version)(int* major, int* minor) = library["nvrtcVersion"];
  const char* (*errorString)(int result) = library["nvrtcGetErrorString"];
  int (*create)(void** program, const char* source, const char* name, int header_count,
                const char* const* headers,
                const char* const* header_names) = library["nvrtcCreateProgram"];
  int (*destroy)(void** program) = library["nvrtcDestroyProgram"];
  int (*compile)(void* program, int count,
                 const char* const* options) = library["nvrtcCompileProgram"];
  int (*logSize)(void* program, size_t* size) = library["nvrtcGetProgramLogSize"];
  int (*log)(void* program, char* text) = library["nvrtcGetProgramLog"];
  int (*codeSize)(void* program, size_t* size) = library["nvrtcGetCUBINSize"];
  int (*code)(void* program, char* bytes) = library["nvrtcGetCUBIN"];
};

const Nvrtc& nvrtc() {
  static const auto* loaded = new Nvrtc();
  return *loaded;
}

void expectSuccess(int result) {
  if (result != 0) throw std::runtime_error(join("NVRTC failed: ", nvrtc().errorString(result)));
}

std::pair<int, int> versionNumbers() {
  std::pair<int, int> version;
  expectSuccess(nvrtc().version(&version.first, &version.second));
  return version;
}

std::string fetch(void* program, int (*size_of)(void*, size_t*), int (*read)(void*, char*)) {
  size_t size = 0;
  expectSuccess(size_of(program, &size));
  std::string bytes(size, '\0');
  expectSuccess(read(program, bytes.data()));
  return bytes;
}

}  // namespace

std::string compilerVersion() {
  const auto [major, minor] = versionNumbers();
  std::string version = join(major, '.', minor);
  if (major == 12 && minor == 0) throw Unavailable("NVRTC " + version + " is older than 12.1");
  return version;
}

std::string compile(const std::string& source, int architecture) {
  void* program = nullptr;
  expectSuccess(nvrtc().create(&program, source.c_str(), "weft_kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc().destroy);
  const std::string target = join("--gpu-architecture=sm_", architecture);
  // Eager rounds a product before it adds to it.
  std::vector options{target.c_str(), "--std=c++17", "--fmad=false", "--disable-warnings"};
  // This leaves out declarations that would take a third of the time.
  if (versionNumbers() >= std::pair(12, 4)) options.push_back("--minimal");
  if (const int result = nvrtc().compile(program, std::ssize(options), options.data());
      result != 0) {
    const std::string log = fetch(program, nvrtc().logSize, nvrtc().log);
    throw std::runtime_error(join("NVRTC ", compilerVersion(), " cannot compile a kernel for sm_",
                                  architecture, " (", nvrtc().errorString(result),
                                  "): ", log.c_str()));
  }
  return fetch(program, nvrtc().codeSize, nvrtc().code);
}

}  // namespace weft::cuda
