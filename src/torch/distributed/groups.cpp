// How a backend begins and ends, and makes those of other groups.

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "torch/device/device.h"
#include "torch/dispatch/operator_table.h"
#include "torch/distributed/backend.h"
#include "torch/distributed/library_group.h"

namespace weft::aten {
namespace {

/// Without a timer, DistributedDataParallel warns. The host's clock would time only the recording.
struct AbsentTimer final : c10d::Timer {
  std::optional<int64_t> measureDifference(Event /*start*/, Event /*end*/) override { return {}; }
};

/// The library call that would stand in for it returns before the result is there.
void refuseSparse(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, op.operator_name().name,
                              " takes no sparse tensors on weft; make them dense, or use .cpu()");
}

void registerWithC10d() {
  c10d::TimerRegistry()->Register(c10::kPrivateUse1,
                                  [](c10::Device) { return std::make_unique<AbsentTimer>(); });
  torch::Library& library = makeLibrary("c10d", c10::DispatchKey::SparsePrivateUse1);
  for (const c10::OperatorHandle& op : operatorsIn("c10d"))
    library.impl(shortName(op).c_str(), torch::CppFunction::makeFromBoxedFunction<refuseSparse>());
}

}  // namespace

DeviceBackend::DeviceBackend(Connect connect, c10::intrusive_ptr<c10d::Store> store, int rank,
                             int size, std::chrono::milliseconds timeout)
    : Backend(rank, size), connect_(connect), store_(std::move(store)) {
  static std::once_flag registered;
  std::call_once(registered, registerWithC10d);
  auto [for_device, for_host, for_library, device_names] = connect(store_, rank, size, timeout);
  host_ = std::move(for_host);
  communicator_->transport = std::move(for_device);
  if (for_library)
    communicator_->library = std::make_shared<LibraryGroup>(for_library, std::move(device_names));
}

c10::intrusive_ptr<c10d::Backend::Options> DeviceBackend::getBackendOptions() {
  return c10::make_intrusive<DeviceOptions>(host_->getBackendOptions()->timeout);
}

void DeviceBackend::setGroupUid(const std::string& name) {
  Backend::setGroupUid(name);
  for (Backend* transport : transports()) transport->setGroupUid(name);
}

void DeviceBackend::setTimeout(std::chrono::milliseconds timeout) {
  for (Backend* transport : transports()) transport->setTimeout(timeout);
}

c10d::ErrorType DeviceBackend::getError() {
  return communicator_->is_aborted || *communicator_->has_failed ? c10d::ErrorType::COMM_ERROR
                                                                 : c10d::ErrorType::SUCCESS;
}

void DeviceBackend::waitForPendingWorks() { waiter().finishTransfers(); }

void DeviceBackend::abort() {
  communicator_->is_aborted = true;
  for (Backend* transport : transports()) transport->abort();
}

void DeviceBackend::shutdown() {
  waiter().finishTransfers();
  for (Backend* transport : transports()) transport->shutdown();
}

c10::intrusive_ptr<c10d::Backend> DeviceBackend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                       const std::vector<int>& ranks,
                                                       const c10::intrusive_ptr<Options>& options) {
  return onceFor(store, [&] {
    // Names come round again once their groups are destroyed, while their keys stay in the store.
    return subgroup(store, "split " + std::to_string(split_count_++), ranks, options->timeout);
  });
}

c10::intrusive_ptr<c10d::Backend> DeviceBackend::merge(const c10::intrusive_ptr<c10d::Store>& store,
                                                       const c10::intrusive_ptr<Options>& options,
                                                       const int& rank, const int& size) {
  return onceFor(store, [&] {
    return c10::make_intrusive<DeviceBackend>(connect_, store, rank, size, options->timeout);
  });
}

c10::intrusive_ptr<c10d::Backend> DeviceBackend::shrink(
    const std::vector<int64_t>& excluded, int flags, const c10::intrusive_ptr<Options>& options) {
  constexpr int kShrinkAbort = 1;
  if ((flags & kShrinkAbort) != 0) abort();
  std::vector<int> ranks;
  for (int rank = 0; rank < size_; ++rank) {
    if (std::ranges::count(excluded, rank) == 0) ranks.push_back(rank);
  }
  return subgroup(store_, "shrunk", ranks, (options ? options : getBackendOptions())->timeout);
}

std::vector<c10d::Backend*> DeviceBackend::transports() const {
  std::vector<Backend*> all{host_.get(), communicator_->transport.get()};
  if (communicator_->library) all.push_back(communicator_->library->backend.get());
  return all;
}

c10::intrusive_ptr<c10d::Backend> DeviceBackend::subgroup(
    const c10::intrusive_ptr<c10d::Store>& store, const std::string& prefix,
    const std::vector<int>& ranks, std::chrono::milliseconds timeout) const {
  for (const int rank : ranks) checkRank(rank);
  const auto own = std::ranges::find(ranks, rank_);
  if (own == ranks.end()) return nullptr;
  return c10::make_intrusive<DeviceBackend>(
      connect_, c10::make_intrusive<c10d::PrefixStore>(prefix, store),
      static_cast<int>(own - ranks.begin()), static_cast<int>(ranks.size()), timeout);
}

c10::intrusive_ptr<c10d::Backend> DeviceBackend::onceFor(
    const c10::intrusive_ptr<c10d::Store>& store,
    c10::function_ref<c10::intrusive_ptr<Backend>()> make) {
  if (store == last_store_.lock()) return last_made_.lock();
  const c10::intrusive_ptr<Backend> made = make();
  last_store_ = store;
  last_made_ = made;
  return made;
}

}  // namespace weft::aten
