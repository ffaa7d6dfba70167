#include "torch/library/streams.h"

#include <c10/core/Event.h>

#include "torch/device/selection.h"

namespace weft::aten {
namespace {

c10::Stream deviceStream() { return c10::Stream(c10::Stream::DEFAULT, libraryDevice()); }

void makeWait(const c10::Stream& waiter, const c10::Stream& awaited) {
  if (waiter == awaited) return;
  c10::Event event(awaited.device_type());
  event.record(awaited);
  event.block(waiter);
}

}  // namespace

OnDeviceStream::OnDeviceStream() {
  if (!isLibraryOnHost()) guard_.reset_stream(deviceStream());
}

void copyAcrossStreams(const at::Tensor& target, const at::Tensor& source, c10::Device programs) {
  // Between two GPUs, PyTorch orders a copy with the current streams of both.
  const c10::Stream theirs = programs == libraryDevice()
                                 ? c10::impl::VirtualGuardImpl(programs.type()).getStream(programs)
                                 : deviceStream();
  makeWait(deviceStream(), theirs);
  const OnDeviceStream on_stream;
  target.copy_(source);
  makeWait(theirs, deviceStream());
}

}  // namespace weft::aten
