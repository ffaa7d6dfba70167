#include "torch/distributed/backend.h"

#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "torch/device/device.h"
#include "torch/dispatch/operator_table.h"
#include "torch/distributed/work.h"

namespace weft::aten {
namespace {

using Work = c10::intrusive_ptr<c10d::Work>;
using TensorVector = std::vector<Tensor>;
using TensorVectors = std::vector<TensorVector>;

void checkCount(const char* name, int64_t count, int64_t expected) {
  TORCH_CHECK_VALUE(count == expected, name, " expected ", expected, " elements, but got ", count);
}

template <typename Element>
const Element& only(const std::vector<Element>& list) {
  TORCH_CHECK_VALUE(list.size() == 1, "a process has one weft device, but a collective got ",
                    list.size(), " arguments for it");
  return list[0];
}

/// Checks arguments, and records each collective. Host tensors go straight to Gloo.
class DeviceBackend final : public c10d::Backend {
 public:
  DeviceBackend(c10::intrusive_ptr<Backend> for_device, c10::intrusive_ptr<Backend> for_host)
      : Backend(for_host->getRank(), for_host->getSize()), host_(std::move(for_host)) {
    communicator_->transport = std::move(for_device);
  }

  // NOLINTNEXTLINE(readability-const-return-type): PyTorch's signature.
  const std::string getBackendName() const override { return "weft"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return host_->getBackendOptions(); }
  void setSequenceNumberForGroup() override { host_->setSequenceNumberForGroup(); }
  uint64_t getSequenceNumberForGroup() override { return host_->getSequenceNumberForGroup(); }
  void setTimeout(std::chrono::milliseconds timeout) override {
    host_->setTimeout(timeout);
    communicator_->transport->setTimeout(timeout);
  }
  void abort() override { communicator_->is_aborted = true; }
  void shutdown() override { waiter().finishTransfers(); }

  Work barrier(const c10d::BarrierOptions& options) override {
    waiter().synchronize();
    return host_->barrier(options);
  }
  void monitoredBarrier(const c10d::BarrierOptions& options, bool waits_for_all) override {
    waiter().synchronize();
    host_->monitoredBarrier(options, waits_for_all);
  }

  Work broadcast(TensorVector& tensors, const c10d::BroadcastOptions& options) override {
    if (only(tensors).is_cpu()) return host_->broadcast(tensors, options);
    const bool is_root = isRoot(options.rootRank);
    auto work = start(Collective::broadcast(options.rootRank), is_root ? tensors : TensorVector(),
                      is_root ? TensorVector() : tensors);
    if (is_root) work->addResult(tensors[0]);
    return work;
  }

  Work allreduce(TensorVector& tensors, const c10d::AllreduceOptions& options) override {
    if (only(tensors).is_cpu()) return host_->allreduce(tensors, options);
    return start(Collective::reduce(options.reduceOp, tensors[0].scalar_type()), tensors, tensors);
  }

  Work allreduce_coalesced(TensorVector& tensors,
                           const c10d::AllreduceCoalescedOptions& options) override {
    if (tensors.at(0).is_cpu()) return host_->allreduce_coalesced(tensors, options);
    return start(Collective::reduce(options.reduceOp, tensors[0].scalar_type()), tensors, tensors);
  }

  Work reduce(TensorVector& tensors, const c10d::ReduceOptions& options) override {
    if (only(tensors).is_cpu()) return host_->reduce(tensors, options);
    return start(Collective::reduce(options.reduceOp, tensors[0].scalar_type(), options.rootRank),
                 tensors, isRoot(options.rootRank) ? tensors : TensorVector());
  }

  Work allgather(TensorVectors& outputs, TensorVector& inputs,
                 const c10d::AllgatherOptions& options) override {
    if (only(inputs).is_cpu()) return host_->allgather(outputs, inputs, options);
    checkOneForEachRank("all_gather", only(outputs), inputs[0]);
    return start(Collective::gather(), inputs, outputs[0]);
  }

  Work _allgather_base(Tensor& output, Tensor& input,
                       const c10d::AllgatherOptions& options) override {
    if (input.is_cpu()) return host_->_allgather_base(output, input, options);
    TensorVector outputs{output};
    TensorVector inputs{input};
    return allgather_into_tensor_coalesced(outputs, inputs, options);
  }

  Work allgather_into_tensor_coalesced(TensorVector& outputs, TensorVector& inputs,
                                       const c10d::AllgatherOptions& options) override {
    if (inputs.at(0).is_cpu())
      return host_->allgather_into_tensor_coalesced(outputs, inputs, options);
    auto work = c10::make_intrusive<CollectiveWork>(communicator_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      checkCount("all_gather's output", outputs.at(i).numel(), inputs[i].numel() * size_);
      work->start(Collective::gather(), inputs[i], outputs[i]);
    }
    return work;
  }

  Work reduce_scatter(TensorVector& outputs, TensorVectors& inputs,
                      const c10d::ReduceScatterOptions& options) override {
    if (only(outputs).is_cpu()) return host_->reduce_scatter(outputs, inputs, options);
    checkOneForEachRank("reduce_scatter", only(inputs), outputs[0]);
    return start(Collective::reduceScatter(options.reduceOp, outputs[0].scalar_type()), inputs[0],
                 outputs);
  }

  Work _reduce_scatter_base(Tensor& output, Tensor& input,
                            const c10d::ReduceScatterOptions& options) override {
    if (input.is_cpu()) return host_->_reduce_scatter_base(output, input, options);
    TensorVector outputs{output};
    TensorVector inputs{input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, options);
  }

  Work reduce_scatter_tensor_coalesced(TensorVector& outputs, TensorVector& inputs,
                                       const c10d::ReduceScatterOptions& options) override {
    if (inputs.at(0).is_cpu())
      return host_->reduce_scatter_tensor_coalesced(outputs, inputs, options);
    auto work = c10::make_intrusive<CollectiveWork>(communicator_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      checkCount("reduce_scatter's input", inputs[i].numel(), outputs.at(i).numel() * size_);
      work->start(Collective::reduceScatter(options.reduceOp, inputs[i].scalar_type()), inputs[i],
                  outputs[i]);
    }
    return work;
  }

  Work gather(TensorVectors& outputs, TensorVector& inputs,
              const c10d::GatherOptions& options) override {
    if (only(inputs).is_cpu()) return host_->gather(outputs, inputs, options);
    const bool is_root = isRoot(options.rootRank);
    if (is_root) checkOneForEachRank("gather", only(outputs), inputs[0]);
    return start(Collective::gather(options.rootRank), inputs,
                 is_root ? outputs[0] : TensorVector());
  }

  Work scatter(TensorVector& outputs, TensorVectors& inputs,
               const c10d::ScatterOptions& options) override {
    if (only(outputs).is_cpu()) return host_->scatter(outputs, inputs, options);
    const bool is_root = isRoot(options.rootRank);
    if (is_root) checkOneForEachRank("scatter", only(inputs), outputs[0]);
    return start(Collective::scatter(options.rootRank), is_root ? inputs[0] : TensorVector(),
                 outputs);
  }

  Work alltoall_base(Tensor& output, Tensor& input, Ints& received_rows, Ints& sent_rows,
                     const c10d::AllToAllOptions& options) override {
    if (input.is_cpu())
      return host_->alltoall_base(output, input, received_rows, sent_rows, options);
    return start(
        Collective::allToAll(lengthsOf(output, received_rows), lengthsOf(input, sent_rows)), input,
        output);
  }

  Work alltoall(TensorVector& outputs, TensorVector& inputs,
                const c10d::AllToAllOptions& options) override {
    if (inputs.at(0).is_cpu()) return host_->alltoall(outputs, inputs, options);
    return start(Collective::allToAll(lengthsOf(outputs), lengthsOf(inputs)), inputs, outputs);
  }

  Work send(TensorVector& tensors, int peer, int tag) override {
    if (only(tensors).is_cpu()) return host_->send(tensors, peer, tag);
    checkPeer(peer);
    return start(Collective::send(peer, tag), tensors, {});
  }

  Work recv(TensorVector& tensors, int peer, int tag) override {
    if (only(tensors).is_cpu()) return host_->recv(tensors, peer, tag);
    checkPeer(peer);
    return receive(tensors[0], peer, tag);
  }

  Work recvAnysource(TensorVector& tensors, int tag) override {
    if (only(tensors).is_cpu()) return host_->recvAnysource(tensors, tag);
    return receive(tensors[0], std::nullopt, tag);
  }

 private:
  c10::intrusive_ptr<CollectiveWork> start(Collective collective, at::TensorList inputs,
                                           at::TensorList outputs) {
    auto work = c10::make_intrusive<CollectiveWork>(communicator_);
    work->start(std::move(collective), inputs, outputs);
    return work;
  }

  Work receive(const Tensor& tensor, std::optional<int> peer, int tag) {
    auto work = c10::make_intrusive<CollectiveWork>(communicator_);
    work->start(Collective::receive(peer, tag, work->source_rank), {}, tensor);
    return work;
  }

  bool isRoot(int64_t root) const {
    TORCH_CHECK_VALUE(root >= 0 && root < size_, "there is no rank ", root, " in a group of ",
                      size_);
    return root == rank_;
  }
  void checkPeer(int peer) const {
    TORCH_CHECK_VALUE(!isRoot(peer), "rank ", peer, " cannot be its own peer");
  }

  void checkOneForEachRank(const char* name, const TensorVector& tensors,
                           const Tensor& like) const {
    for (const int64_t length : lengthsOf(tensors)) checkCount(name, length, like.numel());
  }

  Ints lengthsOf(const TensorVector& tensors) const {
    TORCH_CHECK_VALUE(std::ssize(tensors) == size_, "expected a tensor for each of ", size_,
                      " ranks, but got ", tensors.size());
    Ints lengths;
    for (const Tensor& tensor : tensors) lengths.push_back(tensor.numel());
    return lengths;
  }

  Ints lengthsOf(const Tensor& tensor, const Ints& rows) const {
    c10d::checkSplitSizes(rows, tensor, size_);
    Ints lengths = rows.empty() ? Ints(size_, tensor.size(0) / size_) : rows;
    for (int64_t& length : lengths) {
      TORCH_CHECK_VALUE(length >= 0, "all_to_all got a split of ", length, " rows");
      length *= product(tensor.sizes().slice(1));
    }
    return lengths;
  }

  c10::intrusive_ptr<Backend> host_;
  std::shared_ptr<Communicator> communicator_ = std::make_shared<Communicator>();
};

/// Without a timer, DistributedDataParallel warns. The host's clock would time only the recording.
struct AbsentTimer final : c10d::Timer {
  std::optional<int64_t> measureDifference(Event /*start*/, Event /*end*/) override { return {}; }
};

/// The library call that would stand in for it returns before the result is there.
void refuseSparse(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, op.operator_name().name,
                              " takes no sparse tensors on weft; make them dense, or use .cpu()");
}

}  // namespace

c10::intrusive_ptr<c10d::Backend> makeBackend(c10::intrusive_ptr<c10d::Backend> for_device,
                                              c10::intrusive_ptr<c10d::Backend> for_host) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    c10d::TimerRegistry()->Register(c10::kPrivateUse1,
                                    [](c10::Device) { return std::make_unique<AbsentTimer>(); });
    torch::Library& library = makeLibrary("c10d", c10::DispatchKey::SparsePrivateUse1);
    for (const c10::OperatorHandle& op : operatorsIn("c10d"))
      library.impl(shortName(op).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<refuseSparse>());
  });
  return c10::make_intrusive<DeviceBackend>(std::move(for_device), std::move(for_host));
}

}  // namespace weft::aten
