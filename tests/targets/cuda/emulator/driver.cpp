// Stands in for NVIDIA's driver. It is compiled against the real cuda.h, and so checks the names
// and the structures with which weft calls that. All its work is done by the time that a call
// returns.

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "capture.h"
#include "grid.h"
#include "memory.h"

using weft::emulator::finishDeferredWork;
using weft::emulator::gpuOfAddress;
using weft::emulator::Grid;
using weft::emulator::hostAddressOf;
using weft::emulator::kGpuCount;

struct CUctx_st {
  int gpu;
  std::atomic<bool> is_busy = false;
};

struct CUevent_st {
  bool is_pending = false;
};

struct CUfunc_st {
  CUcontext context;
  void (*run_thread)(const void*);
  size_t parameter_bytes;
};

struct CUmod_st {
  void* library;
  CUfunc_st function;
};

struct CUgraphNode_st {
  size_t number;
  CUfunction function;
  Grid grid;
  std::vector<uint64_t> words;
  /// In place of a function: kernels of the library.
  std::vector<std::function<void()>> captured;
};

struct CUgraph_st {
  std::vector<std::unique_ptr<CUgraphNode_st>> nodes;
};

struct CUstream_st {
  std::unique_ptr<CUgraph_st> capture;
};

struct CUgraphExec_st {
  std::vector<CUgraphNode_st> nodes;
};

namespace {

constexpr size_t kMaxParameterBytes = 32764;

thread_local std::vector<CUcontext> contexts;
std::atomic<int64_t> downloads = 0;

/// The result of a call that needs a context, and that `is_valid` as far as its arguments go.
CUresult verdict(bool is_valid = true) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/// Any address but one on the current GPU stays as it is, and so faults.
void* reach(uint64_t address) {
  const bool is_own = !contexts.empty() && gpuOfAddress(address) == contexts.back()->gpu;
  return is_own ? hostAddressOf(address) : reinterpret_cast<void*>(address);
}

CUresult move(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return verdict();
}

CUresult describe(const CUDA_KERNEL_NODE_PARAMS& given, CUgraphNode_st& node) {
  const size_t bytes = given.func->parameter_bytes;
  node.function = given.func;
  node.grid = {given.gridDimX, given.blockDimX, given.sharedMemBytes};
  node.words.resize(bytes / sizeof(uint64_t));
  std::memcpy(node.words.data(), given.kernelParams[0], bytes);
  for (uint64_t& word : node.words) word = reinterpret_cast<uint64_t>(reach(word));
  return verdict(given.gridDimX > 0 && given.gridDimX <= INT32_MAX && given.blockDimX > 0 &&
                 given.blockDimX <= weft::emulator::kMaxThreads &&
                 given.gridDimY * given.gridDimZ * given.blockDimY * given.blockDimZ == 1 &&
                 given.sharedMemBytes <= weft::emulator::kMaxSharedBytes &&
                 bytes <= kMaxParameterBytes && given.extra == nullptr && given.ctx == nullptr);
}

CUresult perform(const CUgraphNode_st& node) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  contexts.back()->is_busy = true;
  finishDeferredWork();
  for (const std::function<void()>& work : node.captured) work();
  if (node.function == nullptr) return CUDA_SUCCESS;
  if (node.function->context != contexts.back()) return CUDA_ERROR_INVALID_HANDLE;
  return weft::emulator::runGrid(node.grid, node.function->run_thread, node.words.data())
             ? CUDA_SUCCESS
             : CUDA_ERROR_LAUNCH_FAILED;
}

/// Only a chain is accepted.
bool extendChain(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t count) {
  const size_t number = graph->nodes.size();
  if (number > 0 && (count != 1 || dependencies[0] != graph->nodes.back().get())) return false;
  *node = graph->nodes.emplace_back(new CUgraphNode_st{number}).get();
  return true;
}

}  // namespace

void weft::emulator::captureWork(void* stream, std::function<void()> work) {
  auto& nodes = static_cast<CUstream>(stream)->capture->nodes;
  nodes.emplace_back(new CUgraphNode_st{.number = nodes.size(), .captured = {std::move(work)}});
}

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_LAUNCH_FAILED ? "an emulated kernel broke the rules" : nullptr;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal < kGpuCount ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::strncpy(name, "Emulated GPU", length);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const char* major = std::getenv("WEFT_EMULATED_CAPABILITY");
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = major != nullptr ? std::stoi(major) : 9;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 1; return CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  static std::array<CUctx_st, kGpuCount> primaries{{{0}, {1}}};
  *context = &primaries.at(device);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  contexts.push_back(context);
  return verdict(context != nullptr);
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  const CUresult result = verdict();
  if (!contexts.empty()) contexts.pop_back();
  return result;
}

/// The stream is busy from a launch until the first question, so that weft has to wait.
CUresult cuStreamQuery(CUstream /*stream*/) {
  finishDeferredWork();
  return !contexts.empty() && contexts.back()->is_busy.exchange(false) ? CUDA_ERROR_NOT_READY
                                                                       : verdict();
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  *event = new CUevent_st();
  return verdict(flags == CU_EVENT_DISABLE_TIMING);
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return verdict();
}

CUresult cuEventRecord(CUevent event, CUstream /*stream*/) {
  event->is_pending = true;
  return verdict();
}

CUresult cuEventQuery(CUevent event) {
  finishDeferredWork();
  const bool is_stalled = std::getenv("WEFT_EMULATED_STALL") != nullptr;
  return std::exchange(event->is_pending, is_stalled) ? CUDA_ERROR_NOT_READY : verdict();
}

CUresult cuStreamSynchronize(CUstream /*stream*/) {
  finishDeferredWork();
  return verdict();
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream /*stream*/) {
  std::memset(reach(to), value, bytes);
  return verdict();
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return move(reach(to), reach(from), bytes);
}

/// For Python, through ctypes. Each download waits for the GPU.
extern "C" int64_t count_downloads() { return downloads; }

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  ++downloads;
  return move(to, reach(from), bytes);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return move(reach(to), from, bytes);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  static std::atomic<int> count = 0;
  std::streamsize size = 0;
  std::memcpy(&size, image, sizeof(size));
  const std::filesystem::path file =
      std::filesystem::temp_directory_path() /
      ("weft-kernel-" + std::to_string(getpid()) + '-' + std::to_string(count++));
  std::ofstream(file).write(static_cast<const char*>(image) + sizeof(size), size);
  void* library = dlopen(file.c_str(), RTLD_NOW);
  std::filesystem::remove(file);
  if (library == nullptr) return CUDA_ERROR_INVALID_IMAGE;
  *module = new CUmod_st{
      library,
      {contexts.back(), reinterpret_cast<void (*)(const void*)>(dlsym(library, "run_thread")),
       *static_cast<const size_t*>(dlsym(library, "parameter_bytes"))}};
  return verdict();
}

CUresult cuModuleUnload(CUmodule module) {
  dlclose(module->library);
  delete module;
  return verdict();
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = &module->function;
  return verdict(dlsym(module->library, name) != nullptr);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y,
                        unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                        unsigned threads_z, unsigned shared_bytes, CUstream /*stream*/,
                        void** parameters, void** extra) {
  CUgraphNode_st node{};
  const CUresult result = describe({function, blocks_x, blocks_y, blocks_z, threads_x, threads_y,
                                    threads_z, shared_bytes, parameters, extra},
                                   node);
  return result != CUDA_SUCCESS ? result : perform(node);
}

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) {
  *graph = new CUgraph_st();
  return verdict();
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return verdict();
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* given) {
  if (!extendChain(node, graph, dependencies, count)) return CUDA_ERROR_INVALID_VALUE;
  return describe(*given, **node);
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                                  size_t count, CUgraph child) {
  if (!extendChain(node, graph, dependencies, count)) return CUDA_ERROR_INVALID_VALUE;
  for (const auto& inner : child->nodes) (*node)->captured.push_back(inner->captured.at(0));
  return verdict();
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  if (nodes == nullptr) *count = graph->nodes.size();
  for (size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = graph->nodes.at(i).get();
  return verdict();
}

/// The library's kernels pass for the last type that may be captured.
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  *type = node->function != nullptr ? CU_GRAPH_NODE_TYPE_KERNEL : CU_GRAPH_NODE_TYPE_MEMSET;
  return verdict();
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  *stream = new CUstream_st();
  return verdict(flags == CU_STREAM_NON_BLOCKING);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  if (stream->capture || std::getenv("WEFT_EMULATED_CAPTURE_FAILURE") != nullptr) {
    return CUDA_ERROR_ILLEGAL_STATE;
  }
  stream->capture = std::make_unique<CUgraph_st>();
  return verdict(mode == CU_STREAM_CAPTURE_MODE_RELAXED);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = stream->capture.release();
  return verdict(*graph != nullptr);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* instance, CUgraph graph,
                                     unsigned long long /*flags*/) {
  *instance = new CUgraphExec_st();
  for (const auto& node : graph->nodes) (*instance)->nodes.push_back(*node);
  return verdict();
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  delete instance;
  return verdict();
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec instance, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* given) {
  return describe(*given, instance->nodes.at(node->number));
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream /*stream*/) {
  for (const CUgraphNode_st& node : instance->nodes) {
    if (const CUresult result = perform(node); result != CUDA_SUCCESS) return result;
  }
  return verdict();
}
