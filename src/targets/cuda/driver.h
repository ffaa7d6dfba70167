#pragma once

#include <cstddef>
#include <cstdint>

#include "support/shared_library.h"

namespace weft::cuda {

/// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNode {
  void* function;
  uint32_t blocks[3];
  uint32_t threads[3];
  uint32_t shared_bytes;
  void** parameters;
  void** extra = nullptr;
  void* kernel = nullptr;
  void* context = nullptr;
};

/// The part of cuda.h that is used. Handles are pointers, a null stream is the default one, and
/// each function returns 0 if it succeeds.
struct Driver {
  static constexpr int kNotReady = 600;
  static constexpr unsigned kUntimedEvent = 2;
  static constexpr unsigned kIndependentStream = 1;
  /// It forbids nothing to any thread.
  static constexpr int kRelaxedCapture = 2;
  /// The types of node up to this one are kernels, copies and fills.
  static constexpr int kFillNode = 2;
  static constexpr int kMultiprocessors = 16;
  static constexpr int kCapabilityMajor = 75;
  static constexpr int kCapabilityMinor = 76;

  SharedLibrary library{"NVIDIA's driver", {"libcuda.so.1"}};
  int (*init)(unsigned flags) = library["cuInit"];
  int (*version)(int* version) = library["cuDriverGetVersion"];
  int (*errorString)(int result, const char** text) = library["cuGetErrorString"];
  int (*device)(int* device, int index) = library["cuDeviceGet"];
  int (*name)(char* name, int length, int device) = library["cuDeviceGetName"];
  int (*attribute)(int* value, int attribute, int device) = library["cuDeviceGetAttribute"];

  int (*retainContext)(void** context, int device) = library["cuDevicePrimaryCtxRetain"];
  int (*pushContext)(void* context) = library["cuCtxPushCurrent_v2"];
  int (*popContext)(void** context) = library["cuCtxPopCurrent_v2"];
  int (*query)(void* stream) = library["cuStreamQuery"];
  int (*synchronize)(void* stream) = library["cuStreamSynchronize"];
  int (*createEvent)(void** event, unsigned flags) = library["cuEventCreate"];
  int (*destroyEvent)(void* event) = library["cuEventDestroy_v2"];
  int (*recordEvent)(void* event, void* stream) = library["cuEventRecord"];
  int (*queryEvent)(void* event) = library["cuEventQuery"];

  int (*fill)(std::byte* to, unsigned char value, size_t bytes,
              void* stream) = library["cuMemsetD8Async"];
  int (*copy)(std::byte* to, const std::byte* from, size_t bytes,
              void* stream) = library["cuMemcpyDtoDAsync_v2"];
  int (*download)(void* to, const std::byte* from, size_t bytes) = library["cuMemcpyDtoH_v2"];
  int (*upload)(std::byte* to, const void* from, size_t bytes) = library["cuMemcpyHtoD_v2"];

  int (*loadModule)(void** module, const void* image) = library["cuModuleLoadData"];
  int (*unloadModule)(void* module) = library["cuModuleUnload"];
  int (*findFunction)(void** function, void* module,
                      const char* name) = library["cuModuleGetFunction"];
  int (*launch)(void* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                void* stream, void** parameters, void** extra) = library["cuLaunchKernel"];

  int (*createGraph)(void** graph, unsigned flags) = library["cuGraphCreate"];
  int (*destroyGraph)(void* graph) = library["cuGraphDestroy"];
  int (*addNode)(void** node, void* graph, void* const* dependencies, size_t count,
                 const KernelNode* kernel) = library["cuGraphAddKernelNode_v2"];
  int (*addChild)(void** node, void* graph, void* const* dependencies, size_t count,
                  void* child) = library["cuGraphAddChildGraphNode"];
  int (*nodes)(void* graph, void** nodes, size_t* count) = library["cuGraphGetNodes"];
  int (*nodeType)(void* node, int* type) = library["cuGraphNodeGetType"];
  int (*createStream)(void** stream, unsigned flags) = library["cuStreamCreate"];
  int (*beginCapture)(void* stream, int mode) = library["cuStreamBeginCapture_v2"];
  int (*endCapture)(void* stream, void** graph) = library["cuStreamEndCapture"];
  int (*instantiate)(void** instance, void* graph,
                     unsigned long long flags) = library["cuGraphInstantiateWithFlags"];
  int (*destroyInstance)(void* instance) = library["cuGraphExecDestroy"];
  int (*updateNode)(void* instance, void* node,
                    const KernelNode* kernel) = library["cuGraphExecKernelNodeSetParams_v2"];
  int (*launchInstance)(void* instance, void* stream) = library["cuGraphLaunch"];
};

/// Opens and starts the driver on the first call, or throws Unavailable.
const Driver& driver();

/// Throws unless `result` is 0. The message says that weft could not do `action`.
void expect(int result, const char* action);

}  // namespace weft::cuda
