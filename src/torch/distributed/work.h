#pragma once

#include "torch/distributed/collective.h"

namespace weft::aten {

/// Throws unless all are dense, and of one type on one device. Returns the first.
const at::Tensor& checkTensors(const char* name, at::TensorList inputs, at::TensorList outputs);

/// Outputs that are parts of storages, and where their values arrive. Copying any sooner would put
/// a wait for a receive ahead of the send that its peer waits for.
struct PendingCopies {
  std::vector<std::pair<at::Tensor, at::Tensor>> pending;

  bool overlap(at::TensorList tensors) const;
  void make();
};

/// What a collective on the device returns. Waiting for it with no timeout does not block: as
/// with a CUDA stream, it puts later operators after the transfer.
class CollectiveWork final : public c10d::Work, Immovable {
 public:
  explicit CollectiveWork(std::shared_ptr<Communicator> communicator)
      : communicator_(std::move(communicator)) {}
  ~CollectiveWork() override;

  /// Starts a collective whose input is `inputs`, one after another, and likewise its output.
  void start(Collective collective, at::TensorList inputs, at::TensorList outputs);

  /// For a tensor that the collective only reads, but returns all the same.
  void addResult(const at::Tensor& tensor) { outputs_.push_back(tensor); }

  /// Raises a failure that is known by its end.
  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  /// As `wait` with a timeout, for as long as the transfers take, which the group's timeout bounds.
  void waitForEnd();
  /// Whether it has ended, well or not.
  bool isCompleted() override;
  /// After `wait`, these two block: the program then takes the collective to have ended.
  bool isSuccess() const override;
  std::exception_ptr exception() const override;
  /// It does block.
  int sourceRank() const override;
  std::vector<at::Tensor> result() override { return outputs_; }
  /// It is complete at once, so that what it is to trigger is recorded in program order.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

  /// For a receive, which sets it in its last step.
  const std::shared_ptr<int> source_rank = std::make_shared<int>(-1);

 private:
  /// A collective sees the results of earlier ones, as on a stream.
  void copyEarlierResults(at::TensorList inputs, at::TensorList outputs);
  /// Puts later operators after the transfers.
  void markAwaited();
  bool hasEnded() const;
  /// Returns false if they have not ended by the deadline.
  bool blockUntil(std::chrono::steady_clock::time_point deadline) const;
  /// One that is known to have failed, or null.
  Transfer* failure() const;

  std::shared_ptr<Communicator> communicator_;
  const char* name_ = "a collective";
  std::atomic<bool> is_awaited_ = false;
  std::vector<std::shared_ptr<Transfer>> transfers_;
  std::vector<at::Tensor> outputs_;
  std::shared_ptr<PendingCopies> copies_ = std::make_shared<PendingCopies>();
};

}  // namespace weft::aten
