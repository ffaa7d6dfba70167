#include "torch/distributed/collective.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include <thread>

#include "torch/device/device.h"
#include "torch/device/selection.h"
#include "torch/distributed/library_group.h"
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

/// The same address, with no share in its ownership.
Memory borrowed(const Memory& memory) { return {Memory(), memory.get()}; }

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
  void start(const Memory& argument) {
    if (communicator_->is_aborted) {
      std::rethrow_exception(
          errorFrom("this process group was aborted, because this rank skipped one of its "
                    "collectives after an error",
                    origin_));
    }
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto bytes = static_cast<int64_t>(output_.defined() ? output_.nbytes() : 0);
    const Memory memory = deviceMemory().allocate(bytes);
    try {
      result_ = usesLibrary() ? startInLibrary(argument, memory) : startInGloo(argument, memory);
    } catch (c10::Error& error) {
      error.add_context(origin_);
      throw;
    }
    has_started_ = true;
  }

  bool usesLibrary() const {
    if (!communicator_->library || !collective_.start_in_library) return false;
    try {
      return communicator_->library->connect(*communicator_->transport);
    } catch (const std::runtime_error& error) {
      *communicator_->has_failed = true;
      std::rethrow_exception(errorFrom(error.what(), origin_));
    }
  }

  /// The transfer tells the program when the work has ended. Whatever reads the result only has to
  /// be later on the stream, so the memory has another, which ends at once.
  Memory startInLibrary(const Memory& argument, const Memory& memory) {
    const auto launch = std::make_shared<Transfer>(Transfer::Awaited::Never);
    launch->succeed(
        [transfer = transfer_,
         follow = communicator_->library->start(
             collective_.start_in_library, flatOn(input_, borrowed(argument)),
             flatOn(output_, borrowed(memory)), {argument, memory}, endingWith(nullptr))] {
          if (transfer->error()) transfer->finish();
          follow();
        });
    return Transfer::filledBy(launch, memory);
  }

  Memory startInGloo(const Memory& argument, const Memory& memory) {
    const Collective::Started started =
        startThrough(at::kCPU, collective_.start, *communicator_->transport,
                     flatOn(input_, argument), flatOn(output_, memory));
    // It holds the input, which must not be overwritten until it has been sent.
    const auto end = [input = started.input, ending = endingWith(started.last_step)](
                         c10::function_ref<void()> wait) { ending(wait); };
    if (collective_.is_point_to_point) {
      // Gloo has no future for these, and each may end before any other.
      std::thread([end, work = started.work, communicator = communicator_] {
        end([&] { work->wait(); });
      }).detach();
    } else {
      started.work->getFuture()->addCallback(
          [end](c10::ivalue::Future& future) { end([&] { future.value(); }); });
    }
    return Transfer::filledBy(transfer_, memory);
  }

  Ending endingWith(std::function<void()> last_step) const {
    return [transfer = transfer_, has_failed = communicator_->has_failed, origin = origin_,
            last_step = std::move(last_step)](c10::function_ref<void()> wait) {
      const auto fail = [&](const std::string& cause) {
        *has_failed = true;
        transfer->fail(errorFrom(cause, origin));
      };
      try {
        wait();
        transfer->succeed(last_step);
      } catch (const c10::Error& error) {
        fail(error.msg());
      } catch (const std::exception& error) {
        fail(error.what());
      }
    };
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

Collective::Started startThrough(c10::Device place, const Collective::Start& start,
                                 c10d::Backend& transport, const at::Tensor& input,
                                 const at::Tensor& output) {
  const OnDeviceStream on_stream;
  const at::Tensor sent = input.defined() ? input.to(place) : input;
  const bool is_staged = output.defined() && output.device() != place;
  const at::Tensor received =
      is_staged ? output.new_empty(output.sizes(), output.options().device(place)) : output;
  Collective::Started started = start(transport, sent, received);
  started.input = sent;
  if (!is_staged) return started;
  started.last_step = [received, output, device = currentDevice(),
                       earlier = std::move(started.last_step)] {
    if (earlier) earlier();
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const OnDevice on_device(device);
    const OnDeviceStream on_that_stream;
    output.copy_(received);
  };
  return started;
}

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
