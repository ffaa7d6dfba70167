#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "support/ints.h"
#include "torch/distributed/work.h"

namespace weft::aten {

/// PyTorch's own backends under one of the device's, all for the same ranks.
struct Transports {
  // Gloo's. They are two because the executor starts the device's collectives, and the program the
  // host's.
  c10::intrusive_ptr<c10d::Backend> for_device;
  c10::intrusive_ptr<c10d::Backend> for_host;
  /// That of the library's device, such as NCCL. It may be null.
  c10::intrusive_ptr<c10d::Backend> for_library;
  /// With that, a name for each of this process's devices, which no other in the job has.
  std::vector<std::string> device_names;
};

/// Meets the other ranks of a new group in `store`.
using Connect = Transports (*)(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                               std::chrono::milliseconds timeout);

/// Only the timeout counts. Unlike its base, it is a type that Python can be taught to copy.
struct DeviceOptions final : c10d::Backend::Options {
  explicit DeviceOptions(std::chrono::milliseconds timeout) : Options("weft", timeout) {}
};

/// The device's backend for one process group. It checks arguments, and records each collective.
/// Host tensors go straight to Gloo.
class DeviceBackend final : public c10d::Backend {
 public:
  using Handle = c10::intrusive_ptr<c10d::Work>;
  using TensorVector = std::vector<at::Tensor>;
  using TensorVectors = std::vector<TensorVector>;

  /// It calls `connect` now, and again for each group that is made from this one.
  DeviceBackend(Connect connect, c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                std::chrono::milliseconds timeout);

  // NOLINTNEXTLINE(readability-const-return-type): PyTorch's signature.
  const std::string getBackendName() const override { return "weft"; }
  /// A copy, since c10d changes it for each group that it makes from this one.
  c10::intrusive_ptr<Options> getBackendOptions() override;
  void setSequenceNumberForGroup() override { host_->setSequenceNumberForGroup(); }
  uint64_t getSequenceNumberForGroup() override { return host_->getSequenceNumberForGroup(); }
  void setGroupUid(const std::string& name) override;
  void setTimeout(std::chrono::milliseconds timeout) override;
  c10d::ErrorType getError() override;
  void waitForPendingWorks() override;
  void abort() override;
  void shutdown() override;

  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& options) override;

  c10::intrusive_ptr<Backend> merge(const c10::intrusive_ptr<c10d::Store>& store,
                                    const c10::intrusive_ptr<Options>& options, const int& rank,
                                    const int& size) override;

  bool supportsShrinking() const override { return true; }
  c10::intrusive_ptr<Backend> shrink(const std::vector<int64_t>& excluded, int flags,
                                     const c10::intrusive_ptr<Options>& options) override;

  void startCoalescing() override;
  Handle endCoalescing() override;

  Handle barrier(const c10d::BarrierOptions& options) override;
  /// The roll call comes first, or an absent rank's collectives would hold it up past its timeout.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool waits_for_all) override;

  Handle broadcast(TensorVector& tensors, const c10d::BroadcastOptions& options) override;
  Handle allreduce(TensorVector& tensors, const c10d::AllreduceOptions& options) override;
  Handle allreduce_coalesced(TensorVector& tensors,
                             const c10d::AllreduceCoalescedOptions& options) override;
  Handle reduce(TensorVector& tensors, const c10d::ReduceOptions& options) override;
  Handle allgather(TensorVectors& outputs, TensorVector& inputs,
                   const c10d::AllgatherOptions& options) override;
  Handle allgather_coalesced(TensorVectors& outputs, TensorVector& inputs,
                             const c10d::AllgatherOptions& options) override;
  Handle _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& options) override;
  Handle allgather_into_tensor_coalesced(TensorVector& outputs, TensorVector& inputs,
                                         const c10d::AllgatherOptions& options) override;
  Handle reduce_scatter(TensorVector& outputs, TensorVectors& inputs,
                        const c10d::ReduceScatterOptions& options) override;
  Handle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override;
  Handle reduce_scatter_tensor_coalesced(TensorVector& outputs, TensorVector& inputs,
                                         const c10d::ReduceScatterOptions& options) override;
  Handle gather(TensorVectors& outputs, TensorVector& inputs,
                const c10d::GatherOptions& options) override;
  Handle scatter(TensorVector& outputs, TensorVectors& inputs,
                 const c10d::ScatterOptions& options) override;
  Handle alltoall_base(at::Tensor& output, at::Tensor& input, Ints& received_rows, Ints& sent_rows,
                       const c10d::AllToAllOptions& options) override;
  Handle alltoall(TensorVector& outputs, TensorVector& inputs,
                  const c10d::AllToAllOptions& options) override;
  Handle send(TensorVector& tensors, int peer, int tag) override;
  Handle recv(TensorVector& tensors, int peer, int tag) override;
  Handle recvAnysource(TensorVector& tensors, int tag) override;

 private:
  std::vector<Backend*> transports() const;

  /// Null if this rank is not among `ranks`.
  c10::intrusive_ptr<Backend> subgroup(const c10::intrusive_ptr<c10d::Store>& store,
                                       const std::string& prefix, const std::vector<int>& ranks,
                                       std::chrono::milliseconds timeout) const;

  /// A process group asks once for each type of device, with one store, and keeps the first answer.
  c10::intrusive_ptr<Backend> onceFor(const c10::intrusive_ptr<c10d::Store>& store,
                                      c10::function_ref<c10::intrusive_ptr<Backend>()> make);

  c10::intrusive_ptr<CollectiveWork> newWork() const;
  Handle onHost(Handle work);
  c10::intrusive_ptr<CollectiveWork> start(Collective collective, at::TensorList inputs,
                                           at::TensorList outputs);
  Handle receive(const at::Tensor& tensor, std::optional<int> peer, int tag);

  void checkRank(int64_t rank) const;
  bool isRoot(int64_t root) const;
  void checkPeer(int peer) const;
  void checkOneForEachRank(const char* name, const TensorVector& tensors,
                           const at::Tensor& like) const;
  Ints lengthsOf(const TensorVector& tensors) const;
  Ints lengthsOf(const at::Tensor& tensor, const Ints& rows) const;

  Connect connect_;
  c10::intrusive_ptr<c10d::Store> store_;
  c10::intrusive_ptr<Backend> host_;
  std::shared_ptr<Communicator> communicator_ = std::make_shared<Communicator>();
  /// While it coalesces: the one work of all the device's collectives, and those of the host's.
  c10::intrusive_ptr<CollectiveWork> batch_;
  std::vector<Handle> host_batch_;
  int split_count_ = 0;
  c10::weak_intrusive_ptr<c10d::Store> last_store_{c10::intrusive_ptr<c10d::Store>()};
  c10::weak_intrusive_ptr<Backend> last_made_{c10::intrusive_ptr<Backend>()};
};

}  // namespace weft::aten
