#include <unistd.h>

#include "torch/device/device.h"
#include "weft/weft.h"

namespace weft {
namespace {

/// The main thread's is destroyed as the program ends, while every static object is still there.
struct Finisher : Immovable {
  // What a thread has made earlier outlives this.
  Finisher() { aten::tracer().caller(); }
  ~Finisher() {  // NOLINT(bugprone-exception-escape): nothing interrupts these.
    aten::waiter().finish();
    aten::executor().drain();
  }
};

}  // namespace

c10::Device device() {
  aten::registerDevice();
  if (gettid() == getpid()) {
    thread_local const Finisher finisher;
  }
  return aten::device();
}

void sync(bool wait) {
  wait ? aten::waiter().synchronize() : aten::tracer().flush(FlushCause::Sync);
}

}  // namespace weft
