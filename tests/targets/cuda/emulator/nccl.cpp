// A Python module with a stand-in for PyTorch's NCCL backend. Gloo's threads play NCCL's stream,
// on the emulated GPUs' own bytes.

#include <pybind11/pybind11.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "memory.h"

PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace weft::emulator {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using Handle = c10::intrusive_ptr<c10d::Work>;
using Future = c10::intrusive_ptr<c10::ivalue::Future>;

std::atomic<int64_t> collective_count = 0;

void checkDefaultStream(c10::Device gpu) {
  TORCH_CHECK(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(gpu).id() == 0,
              "a collective is in order with another stream than weft's");
}

class StreamWork final : public c10d::Work {
 public:
  StreamWork(Future end, Tensors tensors) : end_(std::move(end)), tensors_(std::move(tensors)) {}

  bool isCompleted() override { return end_->completed(); }
  std::exception_ptr exception() const override { return end_->exception_ptr(); }

  /// Only the stream waits. After a failure it never goes on, and NCCL's watchdog ends the process.
  bool wait(std::chrono::milliseconds /*timeout*/) override {
    checkDefaultStream(tensors_[0].device());
    deferWork([end = end_] {
      end->wait();
      if (end->hasError()) std::abort();
    });
    return true;
  }

 private:
  Future end_;
  Tensors tensors_;
};

/// It has only the collectives that weft calls, and refuses what NCCL does.
class Nccl final : public c10d::Backend {
 public:
  explicit Nccl(c10::intrusive_ptr<Backend> gloo)
      : Backend(gloo->getRank(), gloo->getSize()), gloo_(std::move(gloo)) {}

  // NOLINTNEXTLINE(readability-const-return-type): PyTorch's signature.
  const std::string getBackendName() const override { return "nccl"; }
  void setTimeout(std::chrono::milliseconds timeout) override { gloo_->setTimeout(timeout); }

  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    Tensors bytes = onHost(tensors);
    return started(gloo_->broadcast(bytes, options));
  }
  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    Tensors bytes = onHost(tensors, options.reduceOp);
    return started(gloo_->allreduce(bytes, options));
  }
  /// Gloo's own has no average. No caller reads what the other ranks are left with.
  Handle reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return allreduce(tensors, {.reduceOp = options.reduceOp});
  }
  Handle _allgather_base(Tensor& output, Tensor& input,
                         const c10d::AllgatherOptions& options) override {
    Tensors bytes = onHost(Tensors{output, input});
    return started(gloo_->_allgather_base(bytes[0], bytes[1], options));
  }
  /// Gloo's own has no future.
  Handle _reduce_scatter_base(Tensor& output, Tensor& input,
                              const c10d::ReduceScatterOptions& options) override {
    const Tensors bytes = onHost(Tensors{output, input}, options.reduceOp);
    Tensors totals{bytes[1].clone()};
    const auto keep_own = [own = bytes[0], all = totals[0],
                           rank = rank_](c10::ivalue::Future& sum) {
      sum.value();
      own.copy_(all.narrow(0, rank * own.numel(), own.numel()));
      return c10::IValue();
    };
    return started(gloo_->allreduce(totals, {.reduceOp = options.reduceOp})
                       ->getFuture()
                       ->then(keep_own, c10::NoneType::get()));
  }
  Handle gather(std::vector<Tensors>& outputs, Tensors& inputs,
                const c10d::GatherOptions& options) override {
    std::vector<Tensors> pieces = onHost(outputs);
    Tensors bytes = onHost(inputs);
    return started(gloo_->gather(pieces, bytes, options));
  }
  Handle scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                 const c10d::ScatterOptions& options) override {
    std::vector<Tensors> pieces = onHost(inputs);
    Tensors bytes = onHost(outputs);
    return started(gloo_->scatter(bytes, pieces, options));
  }
  Handle alltoall_base(Tensor& output, Tensor& input, std::vector<int64_t>& received,
                       std::vector<int64_t>& sent, const c10d::AllToAllOptions& options) override {
    Tensors bytes = onHost(Tensors{output, input});
    return started(gloo_->alltoall_base(bytes[0], bytes[1], received, sent, options));
  }

 private:
  void connect(c10::Device gpu) {
    TORCH_CHECK(!gpu_ || gpu == gpu_, "the ranks have no communicator for ", gpu);
    if (std::exchange(gpu_, gpu)) return;
    Tensors users{at::zeros({kGpuCount}, at::kInt)};
    users[0][gpu.index()].fill_(1);
    gloo_->allreduce(users)->wait();
    TORCH_CHECK(users[0].max().item<int>() == 1, "Duplicate GPU detected");
  }

  Tensors onHost(const Tensors& tensors, const c10d::ReduceOp& op = {}) {
    TORCH_CHECK(op.op_ <= c10d::ReduceOp::MAX, "NCCL has no such reduction");
    Tensors all;
    for (const Tensor& tensor : tensors) {
      TORCH_CHECK(tensor.is_cuda() && tensor.is_contiguous(), "Tensors must be CUDA and dense");
      TORCH_CHECK(!tensor.is_complex() && tensor.scalar_type() != at::kShort,
                  "NCCL lacks the type");
      connect(tensor.device());
      checkDefaultStream(tensor.device());
      all.push_back(at::from_blob(hostAddressOf(reinterpret_cast<uint64_t>(tensor.data_ptr())),
                                  tensor.sizes(), tensor.options().device(at::kCPU)));
      arguments_.push_back(tensor);
    }
    return all;
  }
  std::vector<Tensors> onHost(std::vector<Tensors> lists) {
    for (Tensors& list : lists) list = onHost(list);
    return lists;
  }

  Handle started(const Handle& work) { return started(work->getFuture()); }
  Handle started(Future end) {
    ++collective_count;
    return c10::make_intrusive<StreamWork>(std::move(end), std::exchange(arguments_, {}));
  }

  c10::intrusive_ptr<Backend> gloo_;
  std::optional<c10::Device> gpu_;
  /// Of the collective that is being started.
  Tensors arguments_;
};

}  // namespace
}  // namespace weft::emulator

PYBIND11_MODULE(weft_emulated_nccl, module) {
  using Group = c10::intrusive_ptr<c10d::Backend>;
  module.def("over", [](Group gloo) -> Group {
    return c10::make_intrusive<weft::emulator::Nccl>(std::move(gloo));
  });
  module.def("count_collectives", [] { return weft::emulator::collective_count.load(); });
}
