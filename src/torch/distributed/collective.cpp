#include "torch/distributed/collective.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include <thread>

#include "torch/device/device.h"
#include "torch/device/selection.h"
#include "torch/library/mirror.h"
#include "torch/library/streams.h"

namespace weft::aten {
namespace {

std::exception_ptr errorFrom(const std::string& cause, const std::string& origin) {
  return std::make_exception_ptr(
      c10::DistBackendError({"collective", __FILE__, __LINE__}, cause + " (" + origin + ")"));
}

at::Tensor flatOn(const at::Tensor& like, Memory memory) {
  return like.defined() ? libraryTensor(like, std::move(memory)).view(-1) : like;
}

/// Gloo moves the host's memory, so other bytes pass through that both ways.
Collective::Started startThroughHost(const Collective& collective, c10d::Backend& transport,
                                     const at::Tensor& input, const at::Tensor& output) {
  const OnDeviceStream on_stream;
  const at::Tensor sent = input.defined() ? input.cpu() : input;
  const at::Tensor received =
      output.defined() ? output.new_empty(output.sizes(), output.options().device(at::kCPU))
                       : output;
  Collective::Started started = collective.start(transport, sent, received);
  started.last_step = [sent, received, output, device = currentDevice(),
                       earlier = std::move(started.last_step)] {
    if (earlier) earlier();
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const OnDevice on_device(device);
    const OnDeviceStream on_that_stream;
    if (output.defined()) output.copy_(received);
  };
  return started;
}

class CollectiveCall final : public LibraryCall, Immovable {
 public:
  CollectiveCall(std::shared_ptr<Communicator> communicator, Collective collective,
                 const at::Tensor& input, const at::Tensor& output)
      : communicator_(std::move(communicator)),
        collective_(std::move(collective)),
        transfer_(std::make_shared<Transfer>(
            collective_.is_point_to_point ? Transfer::Awaited::Never : Transfer::Awaited::AtExit)),
        input_(input.defined() ? hostTensor(input) : input),
        output_(output.defined() ? hostTensor(output) : output),
        origin_(describeOrigin(collective_.name)) {}

  // NOLINTNEXTLINE(bugprone-exception-escape): only if a few bytes cannot be had.
  ~CollectiveCall() override {
    if (has_started_) return;
    communicator_->is_aborted = true;
    transfer_->fail(errorFrom("it was skipped after an error", origin_), /*is_raised=*/true);
  }

  const std::shared_ptr<Transfer>& transfer() const { return transfer_; }

  /// A trace runs again after a failure, but its peers must see each collective once.
  void run(std::span<const Memory> arguments, std::span<Memory> results) override {
    if (!has_started_) start(arguments.empty() ? nullptr : arguments[0]);
    if (!results.empty()) results[0] = result_;
  }

 private:
  void start(Memory argument) {
    if (communicator_->is_aborted) {
      std::rethrow_exception(
          errorFrom("this process group was aborted, because this rank skipped one of its "
                    "collectives after an error",
                    origin_));
    }
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto bytes = static_cast<int64_t>(output_.defined() ? output_.nbytes() : 0);
    const Memory memory = deviceMemory().allocate(bytes);
    const at::Tensor input = flatOn(input_, std::move(argument));
    Collective::Started started;
    try {
      const at::Tensor output = flatOn(output_, memory);
      started = !capabilities().shares_host_memory
                    ? startThroughHost(collective_, *communicator_->transport, input, output)
                    : collective_.start(*communicator_->transport, input, output);
    } catch (c10::Error& error) {
      error.add_context(origin_);
      throw;
    }
    has_started_ = true;
    result_ = Transfer::filledBy(transfer_, memory);

    // It holds the input, which must not be overwritten until it has been sent.
    auto end = [transfer = transfer_, origin = origin_, input,
                last_step = std::move(started.last_step)](c10::function_ref<void()> wait) {
      try {
        wait();
        transfer->succeed(last_step);
      } catch (const c10::Error& error) {
        transfer->fail(errorFrom(error.msg(), origin));
      } catch (const std::exception& error) {
        transfer->fail(errorFrom(error.what(), origin));
      }
    };
    if (collective_.is_point_to_point) {
      // Gloo has no future for these, and each may end before any other.
      std::thread([end, work = started.work, communicator = communicator_] {
        end([&] { work->wait(); });
      }).detach();
    } else {
      started.work->getFuture()->addCallback(
          [end](c10::ivalue::Future& future) { end([&] { future.value(); }); });
    }
  }

  std::shared_ptr<Communicator> communicator_;
  Collective collective_;
  std::shared_ptr<Transfer> transfer_;
  /// Metadata only.
  at::Tensor input_;
  at::Tensor output_;
  std::string origin_;
  bool has_started_ = false;
  Memory result_;
};

}  // namespace

std::shared_ptr<Transfer> startCollective(const std::shared_ptr<Communicator>& communicator,
                                          Collective collective, const at::Tensor& input,
                                          const at::Tensor& output) {
  const char* name = collective.name;
  if (tracer().isCapturing()) throw Uncapturable(std::string(name) + " has to run each time");
  Storage* source = input.defined() && input.numel() > 0 ? &storageOf(input) : nullptr;
  Storage* target = output.defined() && output.numel() > 0 ? &storageOf(output) : nullptr;
  auto call = std::make_unique<CollectiveCall>(communicator, std::move(collective), input, output);
  std::shared_ptr<Transfer> transfer = call->transfer();
  {
    const Recording recorder(tracer(), name);
    std::vector<NodeId> operands;
    if (source != nullptr)
      operands.push_back(
          recorder->contents(*source, carrierType(input.scalar_type()), input.sizes()).id());
    const NodeId node = recorder->call(name, std::move(call), operands, /*may_fail=*/true);
    if (target != nullptr) {
      const DType type = carrierType(output.scalar_type());
      recorder->assign(*target, recorder->result(node, type, Ints{target->bytes() / byteSize(type)},
                                                 /*preallocated=*/false));
    }
    waiter().track(transfer);
  }
  metrics().add(Counter::OpsRecorded);
  tracer().flush(FlushCause::Collective);
  return transfer;
}

}  // namespace weft::aten
