// The backend's collectives.

#include "torch/distributed/backend.h"

#include "torch/device/device.h"

namespace weft::aten {
namespace {

using at::Tensor;
using Handle = DeviceBackend::Handle;

void checkCount(const char* name, int64_t count, int64_t expected) {
  TORCH_CHECK_VALUE(count == expected, name, " expected ", expected, " elements, but got ", count);
}

bool areEqual(const Ints& lengths) {
  return std::ranges::min(lengths) == std::ranges::max(lengths);
}

template <typename Element>
const Element& only(const std::vector<Element>& list) {
  TORCH_CHECK_VALUE(list.size() == 1, "a process has one weft device, but a collective got ",
                    list.size(), " arguments for it");
  return list[0];
}

}  // namespace

void DeviceBackend::startCoalescing() {
  TORCH_CHECK(!batch_, "this process group is already coalescing its collectives");
  batch_ = newWork();
}

Handle DeviceBackend::endCoalescing() {
  TORCH_CHECK(batch_, "this process group has not started to coalesce its collectives");
  Handle batch = std::move(batch_);
  for (const Handle& work : std::exchange(host_batch_, {})) work->wait();
  return batch;
}

Handle DeviceBackend::barrier(const c10d::BarrierOptions& options) {
  waiter().synchronize();
  return onHost(host_->barrier(options));
}

void DeviceBackend::monitoredBarrier(const c10d::BarrierOptions& options, bool waits_for_all) {
  host_->monitoredBarrier(options, waits_for_all);
  waiter().synchronize();
}

Handle DeviceBackend::broadcast(TensorVector& tensors, const c10d::BroadcastOptions& options) {
  if (only(tensors).is_cpu()) return onHost(host_->broadcast(tensors, options));
  const bool is_root = isRoot(options.rootRank);
  auto work = start(Collective::broadcast(options.rootRank), is_root ? tensors : TensorVector(),
                    is_root ? TensorVector() : tensors);
  if (is_root) work->addResult(tensors[0]);
  return work;
}

Handle DeviceBackend::allreduce(TensorVector& tensors, const c10d::AllreduceOptions& options) {
  if (only(tensors).is_cpu()) return onHost(host_->allreduce(tensors, options));
  return start(Collective::reduce(options.reduceOp, tensors[0].scalar_type()), tensors, tensors);
}

Handle DeviceBackend::allreduce_coalesced(TensorVector& tensors,
                                          const c10d::AllreduceCoalescedOptions& options) {
  if (tensors.at(0).is_cpu()) return onHost(host_->allreduce_coalesced(tensors, options));
  return start(Collective::reduce(options.reduceOp, tensors[0].scalar_type()), tensors, tensors);
}

Handle DeviceBackend::reduce(TensorVector& tensors, const c10d::ReduceOptions& options) {
  if (only(tensors).is_cpu()) return onHost(host_->reduce(tensors, options));
  return start(Collective::reduce(options.reduceOp, tensors[0].scalar_type(), options.rootRank),
               tensors, isRoot(options.rootRank) ? tensors : TensorVector());
}

Handle DeviceBackend::allgather(TensorVectors& outputs, TensorVector& inputs,
                                const c10d::AllgatherOptions& options) {
  if (only(inputs).is_cpu()) return onHost(host_->allgather(outputs, inputs, options));
  const Ints lengths = lengthsOf(only(outputs));
  checkCount("all_gather", inputs[0].numel(), lengths[rank_]);
  if (areEqual(lengths)) return start(Collective::gather(), inputs, outputs[0]);
  return start(Collective::allToAll(lengths, Ints(size_, lengths[rank_])),
               TensorVector(size_, inputs[0]), outputs[0]);
}

Handle DeviceBackend::allgather_coalesced(TensorVectors& outputs, TensorVector& inputs,
                                          const c10d::AllgatherOptions& options) {
  if (inputs.at(0).is_cpu()) return onHost(host_->allgather_coalesced(outputs, inputs, options));
  TORCH_CHECK_VALUE(std::ssize(outputs) == size_, "expected a list for each of ", size_,
                    " ranks, but got ", outputs.size());
  TensorVector all;
  for (const TensorVector& list : outputs) {
    TORCH_CHECK_VALUE(list.size() == inputs.size(), "all_gather_coalesced got ", inputs.size(),
                      " inputs, but a list of ", list.size(), " outputs");
    for (size_t i = 0; i < list.size(); ++i)
      checkCount("all_gather_coalesced", list[i].numel(), inputs[i].numel());
    all.insert(all.end(), list.begin(), list.end());
  }
  return start(Collective::gather(), inputs, all);
}

Handle DeviceBackend::_allgather_base(Tensor& output, Tensor& input,
                                      const c10d::AllgatherOptions& options) {
  if (input.is_cpu()) return onHost(host_->_allgather_base(output, input, options));
  TensorVector outputs{output};
  TensorVector inputs{input};
  return allgather_into_tensor_coalesced(outputs, inputs, options);
}

Handle DeviceBackend::allgather_into_tensor_coalesced(TensorVector& outputs, TensorVector& inputs,
                                                      const c10d::AllgatherOptions& options) {
  if (inputs.at(0).is_cpu())
    return onHost(host_->allgather_into_tensor_coalesced(outputs, inputs, options));
  auto work = newWork();
  for (size_t i = 0; i < inputs.size(); ++i) {
    checkCount("all_gather's output", outputs.at(i).numel(), inputs[i].numel() * size_);
    work->start(Collective::gather(), inputs[i], outputs[i]);
  }
  return work;
}

Handle DeviceBackend::reduce_scatter(TensorVector& outputs, TensorVectors& inputs,
                                     const c10d::ReduceScatterOptions& options) {
  if (only(outputs).is_cpu()) return onHost(host_->reduce_scatter(outputs, inputs, options));
  const Ints lengths = lengthsOf(only(inputs));
  checkCount("reduce_scatter", outputs[0].numel(), lengths[rank_]);
  const at::ScalarType type = outputs[0].scalar_type();
  if (areEqual(lengths))
    return start(Collective::reduceScatter(options.reduceOp, type), inputs[0], outputs);
  checkTensors("c10d::reduce_scatter", inputs[0], outputs);
  auto work = newWork();
  for (int root = 0; root < size_; ++root) {
    work->start(Collective::reduce(options.reduceOp, type, root), inputs[0][root],
                root == rank_ ? outputs : TensorVector());
  }
  return work;
}

Handle DeviceBackend::_reduce_scatter_base(Tensor& output, Tensor& input,
                                           const c10d::ReduceScatterOptions& options) {
  if (input.is_cpu()) return onHost(host_->_reduce_scatter_base(output, input, options));
  TensorVector outputs{output};
  TensorVector inputs{input};
  return reduce_scatter_tensor_coalesced(outputs, inputs, options);
}

Handle DeviceBackend::reduce_scatter_tensor_coalesced(TensorVector& outputs, TensorVector& inputs,
                                                      const c10d::ReduceScatterOptions& options) {
  if (inputs.at(0).is_cpu())
    return onHost(host_->reduce_scatter_tensor_coalesced(outputs, inputs, options));
  auto work = newWork();
  for (size_t i = 0; i < inputs.size(); ++i) {
    checkCount("reduce_scatter's input", inputs[i].numel(), outputs.at(i).numel() * size_);
    work->start(Collective::reduceScatter(options.reduceOp, inputs[i].scalar_type()), inputs[i],
                outputs[i]);
  }
  return work;
}

Handle DeviceBackend::gather(TensorVectors& outputs, TensorVector& inputs,
                             const c10d::GatherOptions& options) {
  if (only(inputs).is_cpu()) return onHost(host_->gather(outputs, inputs, options));
  const bool is_root = isRoot(options.rootRank);
  if (is_root) checkOneForEachRank("gather", only(outputs), inputs[0]);
  return start(Collective::gather(options.rootRank), inputs, is_root ? outputs[0] : TensorVector());
}

Handle DeviceBackend::scatter(TensorVector& outputs, TensorVectors& inputs,
                              const c10d::ScatterOptions& options) {
  if (only(outputs).is_cpu()) return onHost(host_->scatter(outputs, inputs, options));
  const bool is_root = isRoot(options.rootRank);
  if (is_root) checkOneForEachRank("scatter", only(inputs), outputs[0]);
  return start(Collective::scatter(options.rootRank), is_root ? inputs[0] : TensorVector(),
               outputs);
}

Handle DeviceBackend::alltoall_base(Tensor& output, Tensor& input, Ints& received_rows,
                                    Ints& sent_rows, const c10d::AllToAllOptions& options) {
  if (input.is_cpu())
    return onHost(host_->alltoall_base(output, input, received_rows, sent_rows, options));
  return start(Collective::allToAll(lengthsOf(output, received_rows), lengthsOf(input, sent_rows)),
               input, output);
}

Handle DeviceBackend::alltoall(TensorVector& outputs, TensorVector& inputs,
                               const c10d::AllToAllOptions& options) {
  if (inputs.at(0).is_cpu()) return onHost(host_->alltoall(outputs, inputs, options));
  return start(Collective::allToAll(lengthsOf(outputs), lengthsOf(inputs)), inputs, outputs);
}

Handle DeviceBackend::send(TensorVector& tensors, int peer, int tag) {
  if (only(tensors).is_cpu()) return onHost(host_->send(tensors, peer, tag));
  checkPeer(peer);
  return start(Collective::send(peer, tag), tensors, {});
}

Handle DeviceBackend::recv(TensorVector& tensors, int peer, int tag) {
  if (only(tensors).is_cpu()) return onHost(host_->recv(tensors, peer, tag));
  checkPeer(peer);
  return receive(tensors[0], peer, tag);
}

Handle DeviceBackend::recvAnysource(TensorVector& tensors, int tag) {
  if (only(tensors).is_cpu()) return onHost(host_->recvAnysource(tensors, tag));
  return receive(tensors[0], std::nullopt, tag);
}

c10::intrusive_ptr<CollectiveWork> DeviceBackend::newWork() const {
  return batch_ ? batch_ : c10::make_intrusive<CollectiveWork>(communicator_);
}

Handle DeviceBackend::onHost(Handle work) {
  if (batch_) host_batch_.push_back(work);
  return work;
}

c10::intrusive_ptr<CollectiveWork> DeviceBackend::start(Collective collective,
                                                        at::TensorList inputs,
                                                        at::TensorList outputs) {
  auto work = newWork();
  work->start(std::move(collective), inputs, outputs);
  return work;
}

Handle DeviceBackend::receive(const Tensor& tensor, std::optional<int> peer, int tag) {
  auto work = newWork();
  work->start(Collective::receive(peer, tag, work->source_rank), {}, tensor);
  return work;
}

void DeviceBackend::checkRank(int64_t rank) const {
  TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "there is no rank ", rank, " in a group of ", size_);
}

bool DeviceBackend::isRoot(int64_t root) const {
  checkRank(root);
  return root == rank_;
}

void DeviceBackend::checkPeer(int peer) const {
  TORCH_CHECK_VALUE(!isRoot(peer), "rank ", peer, " cannot be its own peer");
}

void DeviceBackend::checkOneForEachRank(const char* name, const TensorVector& tensors,
                                        const Tensor& like) const {
  for (const int64_t length : lengthsOf(tensors)) checkCount(name, length, like.numel());
}

Ints DeviceBackend::lengthsOf(const TensorVector& tensors) const {
  TORCH_CHECK_VALUE(std::ssize(tensors) == size_, "expected a tensor for each of ", size_,
                    " ranks, but got ", tensors.size());
  Ints lengths;
  for (const Tensor& tensor : tensors) lengths.push_back(tensor.numel());
  return lengths;
}

Ints DeviceBackend::lengthsOf(const Tensor& tensor, const Ints& rows) const {
  c10d::checkSplitSizes(rows, tensor, size_);
  Ints lengths = rows.empty() ? Ints(size_, tensor.size(0) / size_) : rows;
  for (int64_t& length : lengths) {
    TORCH_CHECK_VALUE(length >= 0, "all_to_all got a split of ", length, " rows");
    length *= product(tensor.sizes().slice(1));
  }
  return lengths;
}

}  // namespace weft::aten
