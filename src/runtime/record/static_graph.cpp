#include "runtime/record/static_graph.h"

namespace weft {

StaticGraph::StaticGraph(Tracer& tracer, Draws first, const Capabilities* exported_for)
    : tracer_(tracer), first_(first) {
  if (tracer.isCapturing()) throw Uncapturable("another capture has begun");
  // So that nothing which it writes to is pending.
  tracer.flushForReplay();
  recorder_.emplace(
      tracer.host_,
      exported_for != nullptr ? *exported_for : tracer.executor_.target().capabilities,
      tracer.executor_.finished());
  recorder_->is_export = exported_for != nullptr;
  recorder_->is_capture = recorder_->borrows = true;
  recorder_->setDevice(device_);
  ++tracer.static_captures_;
  caller_->capture = &*recorder_;
}

StaticGraph::~StaticGraph() {
  if (recorder_) stopCapturing();
  for (const Fragment::Argument& argument : read_) tracer_.destroy(argument.storage);
  for (Storage* storage : written_) tracer_.destroy(storage);
}

void StaticGraph::stopCapturing() {
  const std::scoped_lock lock(tracer_.mutex());
  caller_->capture = nullptr;
  --tracer_.static_captures_;
  for (const Recorder::Borrowed& borrowed : recorder_->borrowed_)
    read_.push_back({borrowed.storage});
  tracer_.adoptStoragesOf(*recorder_);
  recorder_.reset();
}

void StaticGraph::endCapture() {
  const std::scoped_lock lock(tracer_.mutex());
  std::vector<Fragment::Parameter> parameters;
  parameters.reserve(recorder_->borrowed_.size());
  for (const Recorder::Borrowed& borrowed : recorder_->borrowed_)
    parameters.push_back({borrowed.stand_in});
  std::ranges::copy_if(recorder_->written_, std::back_inserter(written_),
                       [](const Storage* storage) { return storage != nullptr; });
  for (Storage* storage : written_) ++storage->holders;
  const std::vector<NodeId> values = recorder_->pendingNodes();
  Trace trace = std::move(recorder_->trace_);
  stopCapturing();

  for (const Trace::Draw& draw : trace.draws) {
    if (static_cast<uint64_t>(trace.scalars[draw.slot]) < first_.offset ||
        static_cast<uint64_t>(trace.scalars[draw.slot + 1]) != first_.seed) {
      throw Uncapturable("it seeds the generator");
    }
  }
  fragment_.emplace(std::move(trace), parameters, values, first_.offset);
}

void StaticGraph::replay(Draws draws) {
  const OnDevice on_device(device_);
  // Appended, a loop of replays would make one long trace, and a plan for each length.
  tracer_.flushForReplay();
  {
    const Recording recorder(tracer_);
    const std::vector<Expr> values = fragment_->replay(*recorder, read_, draws);
    for (size_t i = 0; i < values.size(); ++i) recorder->assign(*written_[i], values[i]);
  }
  tracer_.executor().metrics().add(Counter::Replays);
  // A short one may yet run on a caller that waits for it.
  if (fragment_->length() >= Fragment::kMinOwnTraceLength) tracer_.flushForReplay();
}

}  // namespace weft
