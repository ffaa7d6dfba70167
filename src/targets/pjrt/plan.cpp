#include "targets/pjrt/plan.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/verifier.h"
#include "runtime/run/plan_builder.h"
#include "runtime/run/run.h"
#include "stablehlo/segments.h"
#include "support/bytes.h"

namespace weft::pjrt {
namespace {

using stablehlo::Segment;

/// Whether a smaller input dies is not worth another executable.
constexpr int64_t kMinDonatedBytes = 4096;

/// What a plan has to know of an input besides its node.
struct InputFacts {
  /// Null if it is in the host's memory.
  const Array* array = nullptr;
  /// The position of the output that takes its place in a storage.
  std::optional<size_t> successor;
  bool is_dropped = false;

  bool dies() const { return successor || is_dropped; }
};

/// By slot. The arrays last as long as the executor does nothing else.
std::vector<InputFacts> factsOfInputs(const Trace& trace) {
  std::unordered_map<const Buffer*, size_t> successors;
  for (size_t i = 0; i < trace.outputs.size(); ++i)
    successors.emplace(trace.outputs[i].previous.get(), i);
  const std::unordered_set dropped(trace.dropped.begin(), trace.dropped.end());
  std::vector<InputFacts> all;
  all.reserve(trace.inputs.size());
  for (const std::shared_ptr<Buffer>& buffer : trace.inputs) {
    InputFacts& facts = all.emplace_back(buffer ? Array::of(buffer->forms.plain()) : nullptr);
    if (facts.array == nullptr) continue;
    if (const auto found = successors.find(buffer.get()); found != successors.end())
      facts.successor = found->second;
    facts.is_dropped =
        dropped.contains(buffer.get()) && facts.array->form().type.bytes() >= kMinDonatedBytes;
  }
  return all;
}

/// Launches one executable. Its destinations take no memory: the plugin allocates that.
class Launch final : public Plan::Step {
 public:
  Launch(Client& client, Totals& totals) : client_(client), totals_(totals) {}

  void run(Run& run) const override {
    std::vector<Memory> arguments;
    arguments.reserve(reads.size() + packs.size());
    Ints kept;
    int64_t donations = 0;
    for (size_t i = 0; i < reads.size(); ++i) {
      // A donor that nothing else holds has been given to its heir.
      const bool is_given = heirs[i] && run.value(outputs[*heirs[i]]) == run.value(reads[i]);
      if (heirs[i] && !is_given) kept.push_back(static_cast<int64_t>(i));
      donations += is_given ? 1 : 0;
      arguments.push_back(inForm(run, reads[i], forms[i]));
    }
    for (size_t i = 0; i < packs.size(); ++i) {
      arguments.push_back(Array::upload(client_, packs[i].fill(run.trace().scalars).data(),
                                        forms[reads.size() + i]));
    }
    std::vector<Memory> results = Executable::in(code).launch(arguments, kept);
    totals_.donations += donations;
    if (results.size() > outputs.size()) judge(readable(results.back()));
    for (size_t i = 0; i < outputs.size(); ++i) run.set(outputs[i], std::move(results[i]));
  }

  KernelCache::Code code;
  /// Of its reads, and then of its packs.
  std::vector<Form> forms;
  std::vector<std::optional<size_t>> heirs;
  std::vector<stablehlo::ScalarPack> packs;
  std::vector<NodeId> outputs;

 private:
  /// A value in any other form goes through the host's memory, and then stays in this one.
  Memory inForm(Run& run, NodeId id, const Form& form) const {
    const Array* array = Array::of(run.value(id));
    if (array != nullptr && array->form() == form) return run.value(id);
    Memory moved = Array::upload(client_, readable(run.value(id)).get(), form);
    if (run.graph()[id].op == Op::Input && run.bufferOf(id).forms.exist())
      run.bufferOf(id).forms.setPlain(moved);
    run.set(id, moved);
    return moved;
  }

  static void judge(const Memory& verdict) {
    const auto* words = reinterpret_cast<const int64_t*>(verdict.get());
    if (words[0] >= 0)
      throw FailedCheck{static_cast<NodeId>(words[0]), words[2], static_cast<size_t>(words[1])};
  }

  Client& client_;
  Totals& totals_;
};

struct SegmentedPlan final : Plan {
  void run(Run& run) const override {
    Run::Context context;
    for (size_t number = 0; number < steps.size(); ++number) run.perform(number, context);
  }
};

class Planner {
 public:
  Planner(const PlanRequest& request, Client& client, Totals& totals)
      : request_(request), client_(client), totals_(totals) {
    plan_->program = chooseLayouts(trace_.graph, request.outputs);
    verify(graph_, trait::kLaidOut);
    mesh_ = chooseMesh();
  }

  std::unique_ptr<Plan> run() && {
    const std::vector<NodeId>& outputs = plan_->program.outputs;
    const std::vector<Segment> segments = stablehlo::segmentsOf(
        graph_, outputs, /*checks_first=*/std::ranges::any_of(inputs_, &InputFacts::dies));
    for (size_t s = 0; s < segments.size(); ++s) {
      const Segment& segment = segments[s];
      for (const auto* values : {&segment.arguments, &segment.outputs}) {
        for (const NodeId id : *values) last_uses_[id] = s;
      }
      if (!segment.checks.empty() || (segment.call != kNoNode && graph_.mayFail(segment.call)))
        plan_->first_safe_step = s + 1;
    }
    for (const NodeId output : outputs) last_uses_[output] = segments.size();
    for (const Segment& segment : segments) add(segment);
    for (const auto& [id, step] : last_uses_) {
      if (graph_[id].op == Op::Input) plan_->inputs.push_back(id);
      if (step < segments.size()) plan_->steps[step]->memory.releases.push_back(id);
    }
    return std::move(plan_);
  }

 private:
  InputFacts factsOf(NodeId id) const {
    return graph_[id].op == Op::Input ? inputs_[graph_.slot(id)] : InputFacts();
  }

  /// A value that every device has whole can go to any others, and so has the last say.
  std::optional<Mesh> chooseMesh() const {
    std::optional<Mesh> of_copies;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op == Op::Shard) return Sharding::of(graph_, id).mesh;
      const Array* array = factsOf(id).array;
      if (isSplit(array)) return array->sharding()->mesh;
      if (array != nullptr && array->sharding() != nullptr) of_copies = array->sharding()->mesh;
    }
    return of_copies;
  }

  static bool isSplit(const Array* array) {
    return array != nullptr && array->sharding() != nullptr && !array->sharding()->splits.empty();
  }

  /// What one device has is copied to all of a mesh.
  Form placed(stablehlo::Type type) const {
    return {std::move(type), mesh_ ? std::optional(Sharding{*mesh_}) : std::nullopt, trace_.device};
  }

  Form formOf(NodeId id) const {
    if (const auto made = forms_.find(id); made != forms_.end()) return made->second;
    const Array* array = factsOf(id).array;
    if (array != nullptr && (isSplit(array) || (mesh_ && array->sharding() != nullptr &&
                                                array->form().devices() == mesh_->devices))) {
      return array->form();
    }
    // A storage that was copied as bytes, as in loading, takes the type of its first use.
    const bool is_typed = array != nullptr && (array->form().type.element != DType::U8 ||
                                               byteSize(graph_[id].type) == 1);
    return placed(is_typed ? array->form().type
                           : stablehlo::Type{graph_[id].type, graph_.sizes(id)});
  }

  void add(const Segment& segment) {
    const bool is_call = segment.call != kNoNode;
    std::vector<NodeId> recorded;
    recorded.reserve(segment.work.size());
    for (const NodeId id : segment.work) recorded.push_back(plan_->program.originOf(id));
    std::string name = is_call ? std::string(graph_.callName(segment.call))
                               : nameOfWork(trace_.operators, recorded);
    request_.kernels.beginStep(name);
    std::unique_ptr<Plan::Step> step = is_call ? callFor(segment) : launchFor(segment);
    step->call = segment.call;
    step->is_library_call = is_call;
    step->first_node = is_call ? segment.call : segment.work[0];
    step->reads = segment.arguments;
    for (const NodeId id : segment.outputs) step->result_bytes += graph_.byteCount(id);
    if (!is_call) step->cost = &request_.metrics.kernelCost(name);
    if (is_call && !name.empty()) step->cost = &request_.metrics.libraryCost(name);
    step->name = std::move(name);
    plan_->steps.push_back(std::move(step));
  }

  std::unique_ptr<Plan::Step> callFor(const Segment& segment) const {
    auto step = std::make_unique<CallStep>();
    for (const NodeId id : segment.outputs) {
      const bool is_preallocated = graph_.attributes(id)[0] != 0;
      if (is_preallocated) step->memory.destinations.push_back({id, graph_.byteCount(id)});
    }
    return step;
  }

  std::unique_ptr<Plan::Step> launchFor(const Segment& segment) {
    const size_t number = plan_->steps.size();
    auto launch = std::make_unique<Launch>(client_, totals_);
    stablehlo::Program program{.graph = graph_,
                               .outputs = segment.outputs,
                               .checks = segment.checks,
                               .mesh = mesh_,
                               .keeps_order = trace_.is_deterministic};
    for (const NodeId id : segment.arguments) {
      const Form& form = launch->forms.emplace_back(formOf(id));
      const InputFacts facts = factsOf(id);
      const bool may_go =
          graph_[id].op != Op::Input || (facts.dies() && number >= plan_->first_safe_step);
      // A value that one device has had so far may be shared out once it is replaced.
      const bool is_settled = facts.array == nullptr || facts.array->sharding() != nullptr;
      program.arguments.push_back(
          {id, form.type, is_settled ? form.sharding : std::nullopt,
           may_go && last_uses_.at(id) == number,
           facts.successor ? plan_->program.outputs[*facts.successor] : kNoNode});
    }
    stablehlo::Module module = stablehlo::print(program);
    launch->outputs = segment.outputs;
    launch->heirs = module.heirs;
    launch->packs = module.packs;
    for (const stablehlo::ScalarPack& pack : module.packs)
      launch->forms.push_back(placed({pack.type, {std::ssize(pack.slots)}}));
    for (size_t i = 0; i < module.heirs.size(); ++i) {
      if (!module.heirs[i]) continue;
      launch->memory.destinations.push_back(
          {.node = segment.outputs[*module.heirs[i]], .donor = segment.arguments[i]});
    }
    const std::vector<stablehlo::Type> types = module.results;
    launch->code =
        Executable::request(request_.kernels, client_, std::move(module), trace_.device, totals_);
    // The next module depends on the shardings that the compiler chooses for this one.
    if (mesh_) request_.kernels.fulfilRequests(trace_.site);
    for (size_t i = 0; i < segment.outputs.size(); ++i) {
      forms_[segment.outputs[i]] =
          mesh_ ? Executable::in(launch->code).results()[i] : placed(types[i]);
    }
    return launch;
  }

  const PlanRequest& request_;
  Client& client_;
  Totals& totals_;
  const Trace& trace_ = request_.trace;
  const std::vector<InputFacts> inputs_ = factsOfInputs(trace_);
  std::unique_ptr<Plan> plan_ = std::make_unique<SegmentedPlan>();
  const Graph& graph_ = plan_->program.graph;
  /// If anything in the graph is sharded, all its executables are for that mesh.
  std::optional<Mesh> mesh_;
  std::map<NodeId, size_t> last_uses_;
  /// Of the executables' outputs.
  std::unordered_map<NodeId, Form> forms_;
};

}  // namespace

std::string keyOfInputs(const Trace& trace) {
  Ints words{trace.is_deterministic ? 1 : 0};
  for (const auto& [array, successor, is_dropped] : factsOfInputs(trace)) {
    words.push_back(array == nullptr ? -1 : static_cast<int64_t>(array->form().type.element));
    if (array == nullptr) continue;
    words.push_back(successor ? static_cast<int64_t>(*successor) : is_dropped ? -1 : -2);
    appendCounted(words, array->sizes());
    appendCounted(words, array->sharding() != nullptr ? array->sharding()->attributes() : Ints());
  }
  std::string key;
  appendToKey(key, words);
  return key;
}

std::unique_ptr<Plan> planFor(const PlanRequest& request, Client& client, Totals& totals) {
  return Planner(request, client, totals).run();
}

}  // namespace weft::pjrt
