#include "torch/distributed/library_group.h"

#include <set>

#include "torch/device/selection.h"
#include "torch/library/streams.h"

namespace weft::aten {
namespace {

constexpr std::chrono::microseconds kWatchInterval{100};

/// What a collective under way may still read or write.
struct Loan {
  std::vector<Memory> memory;
  /// It holds any copies that were made on the way.
  Collective::Started started;
};

}  // namespace

bool LibraryGroup::connect(c10d::Backend& gloo) {
  if (is_usable_) return *is_usable_;
  place_ = libraryDevice();
  const size_t name = std::hash<std::string>()(device_names_.at(place_.index()));
  at::Tensor own = at::full({1}, static_cast<int64_t>(name), at::kLong);
  at::Tensor all = at::empty({gloo.getSize()}, at::kLong);
  gloo._allgather_base(all, own)->wait();
  const std::span names(all.const_data_ptr<int64_t>(), all.numel());
  return is_usable_.emplace(std::set(names.begin(), names.end()).size() == names.size());
}

std::function<void()> LibraryGroup::start(const Collective::Start& collective,
                                          const at::Tensor& input, const at::Tensor& output,
                                          std::vector<Memory> memory, Ending end) {
  const c10::Stream stream(c10::Stream::DEFAULT, place_);
  const c10::StreamGuard on_stream(stream);
  const Collective::Started started = startThrough(place_, collective, *backend, input, output);
  const auto loan = std::make_shared<c10::Synchronized<Loan>>(Loan{std::move(memory), started});
  const auto end_loan = [loan] { loan->withLock([](Loan& held) { held = {}; }); };

  watcher_.submit([work = started.work, place = place_, end_loan, end = std::move(end)] {
    end([&] {
      const c10::DeviceGuard on_device(place);
      while (!work->isCompleted()) std::this_thread::sleep_for(kWatchInterval);
      end_loan();
      if (const std::exception_ptr error = work->exception()) std::rethrow_exception(error);
    });
  });
  return [work = started.work, last_step = started.last_step, stream, end_loan] {
    const c10::StreamGuard on_that_stream(stream);
    work->wait();
    if (last_step) last_step();
    // The executor may be far ahead of the device, so memory cannot wait for the end of the work.
    // Whatever uses it next is now later on the stream.
    end_loan();
  };
}

}  // namespace weft::aten
