#include "torch/library/data_checks.h"

#include "torch/device/device.h"
#include "torch/device/selection.h"
#include "torch/dispatch/operator_table.h"
#include "torch/ops/selection.h"

namespace weft::aten {
namespace {

/// The checks of one call. They pass over malformed arguments, for which the library words errors.
class DataChecks {
 public:
  using Rule = void (DataChecks::*)();

  DataChecks(const char* name, Arguments arguments) : name_(name), arguments_(arguments) {}

  bool hasRecorded() const { return has_recorded_; }

  template <ErrorKind Kind, Negatives Sign = Negatives::Refused>
  void alongDim() {
    if (const std::optional<size_t> d = dim()) indicesAlong(*d, Kind, Sign);
  }

  void selectedSlices() {
    if (const std::optional<size_t> d = dim()) indicesAlong(*d, errorOfIndexSelect(*d));
  }

  void addedSlices() {
    const std::optional<size_t> d = dim();
    if (!d) return;
    const bool scatters = addsByScatter(tensor(0), *d, tensor(2), arguments_[4].toScalar());
    indicesAlong(*d, scatters ? ErrorKind::Runtime : ErrorKind::Index);
  }

  void flat() { indicesBelow(tensor(1), tensor(0).numel(), ErrorKind::Index, Negatives::Wrap); }

  void advanced() {
    const c10::ArrayRef<c10::IValue> list = arguments_[1].toListRef();
    const auto is_empty = [](const c10::IValue& element) {
      const Tensor& index = detail::unbox<Tensor>(element);
      return index.defined() && index.numel() == 0;
    };
    if (std::ranges::any_of(list, is_empty)) return;
    int64_t dim = 0;
    for (const c10::IValue& element : list) {
      const Tensor& index = detail::unbox<Tensor>(element);
      if (dim >= tensor(0).dim()) return;
      if (!index.defined()) {
        ++dim;
      } else if (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte) {
        dim += index.dim();
      } else {
        // The library would move it to the GPU itself.
        const Tensor moved = isOnDevice(index) ? index : index.to(device());
        indicesBelow(moved, tensor(0).size(dim++), ErrorKind::Index, Negatives::Wrap);
      }
    }
  }

  void renormedRows() {
    if (tensor(0).dim() == 2)
      indicesBelow(tensor(1), tensor(0).size(0), ErrorKind::Index, Negatives::Wrap);
  }

  void bags() {
    const Tensor& offsets = tensor(2);
    if (tensor(0).dim() != 2 || !holdsIndices(offsets) || offsets.dim() != 1) return;
    indicesBelow(tensor(1), tensor(0).size(0), ErrorKind::Runtime);
    indicesBelow(offsets, tensor(1).numel() + 1, ErrorKind::Runtime);
    const Tensor first = offsets.narrow(0, 0, 1);
    record([&] { check(notEqual(read(first), 0), "offsets[0] has to be 0"); });
    if (const int64_t steps = offsets.size(0) - 1; steps > 0) {
      const Tensor starts = offsets.narrow(0, 0, steps);
      const Tensor ends = offsets.narrow(0, 1, steps);
      record([&] { check(read(ends) < read(starts), "the offsets of a bag must not decrease"); });
    }
  }

  void unpooled() {
    indicesBelow(tensor(1), product(arguments_[2].toIntVector()), ErrorKind::Runtime);
  }

  void maskedSource() {
    const Tensor& mask = tensor(1);
    if (!isReadable(mask) || mask.scalar_type() != at::kBool) return;
    const int64_t repeats = std::max<int64_t>(tensor(0).numel() / mask.numel(), 1);
    const Tensor taken = mask.sum().mul(repeats);
    record([&] {
      check(read(taken) > number(tensor(2).numel(), DType::I64),
            "Number of elements of source < number of ones in mask");
    });
  }

  void labels() {
    const at::ScalarType type = tensor(1).scalar_type();
    if (tensor(0).dim() == 0 || (type != at::kLong && type != at::kByte)) return;
    if (!isReadable(tensor(1))) return;
    const int64_t classes = tensor(0).size(tensor(0).dim() == 1 ? 0 : 1);
    record([&] {
      const Expr each = read(tensor(1)).to(DType::I64);
      const Expr counts = notEqual(each, number(arguments_[4].toInt(), DType::I64));
      check(counts & ((each < 0) | (each >= number(classes, DType::I64))), each,
            {ErrorKind::Index, "Target ", " is out of bounds."});
    });
  }

  /// A list of labels may end in -1.
  template <int64_t First>
  void marginLabels() {
    const int64_t classes = tensor(0).dim() == 0 ? 1 : tensor(0).size(-1);
    indicesWithin(tensor(1), First, classes, ErrorKind::Runtime);
  }

  void probabilities() {
    for (const size_t position : {0, 1}) {
      floats(tensor(position), "all elements of input and target should be between 0 and 1",
             [](Expr x) { return (x >= 0) & (x <= 1); });
    }
  }

  void weightsOfCategories() {
    const Tensor& weights = tensor(0);
    if (weights.dim() != 1 && weights.dim() != 2) return;
    floats(weights, "probability tensor contains either `inf`, `nan` or element < 0",
           [](Expr x) { return (x >= 0) & (x < std::numeric_limits<double>::infinity()); });
    floats(weights, "invalid multinomial distribution (sum of probabilities <= 0)",
           [&](Expr x) { return reduce(Op::Max, x, dimBit(weights.dim() - 1)) > 0; });
  }

  void rates() {
    floats(tensor(0), "invalid Poisson rate, expected rate to be non-negative",
           [](Expr x) { return x >= 0; });
  }

  void assertion() {
    if (tensor(0).numel() != 1) return;
    const Tensor holds = tensor(0).to(at::kBool);
    const std::string message =
        arguments_.size() > 1 ? arguments_[1].toStringRef() : "Expected a nonzero value";
    record([&] { check(~read(holds), message); });
  }

 private:
  const Tensor& tensor(size_t position) const { return arguments_[position].toTensor(); }

  std::optional<size_t> dim() const {
    const int64_t rank = std::max<int64_t>(tensor(0).dim(), 1);
    const int64_t given = arguments_[1].toInt();
    if (given < -rank || given >= rank) return std::nullopt;
    return wrapDim(given, rank);
  }

  static bool isReadable(const Tensor& tensor) {
    return isOnDevice(tensor) && tensor.layout() == at::kStrided && tensor.numel() > 0 &&
           !tensor.is_neg() && elementType(tensor.scalar_type());
  }

  static bool holdsIndices(const Tensor& tensor) {
    return isReadable(tensor) &&
           (tensor.scalar_type() == at::kLong || tensor.scalar_type() == at::kInt);
  }

  void record(c10::function_ref<void()> checks) {
    has_recorded_ = true;
    recordAs(name_, [&] {
      checks();
      return Tensor();
    });
    // They are part of the library call.
    metrics().add(Counter::OpsRecorded, -1);
  }

  /// Kernels that do not assert check for themselves.
  static void check(Expr failed, Expr culprit, CheckError error) {
    if (library().asserts_on_bad_data) {
      recorder().check(failed, culprit, std::move(error));
    } else {
      recorder().checkOnHost(failed, culprit, error);
    }
  }

  static void check(Expr failed, std::string message) {
    check(failed, constant(failed.graph(), DType::I64, 0), {.text = std::move(message)});
  }

  void indicesWithin(const Tensor& indices, int64_t first, int64_t end, ErrorKind kind) {
    if (!holdsIndices(indices)) return;
    record([&] {
      const Expr each = read(indices).to(DType::I64);
      check((each < number(first, DType::I64)) | (each >= number(end, DType::I64)), each,
            {kind, "index ", c10::str(" is not in the valid range [", first, ", ", end, ")")});
    });
  }

  void indicesBelow(const Tensor& indices, int64_t end, ErrorKind kind,
                    Negatives negatives = Negatives::Refused) {
    indicesWithin(indices, negatives == Negatives::Wrap ? -end : 0, end, kind);
  }

  void indicesAlong(size_t dim, ErrorKind kind, Negatives negatives = Negatives::Refused) {
    indicesBelow(tensor(2), tensor(0).dim() == 0 ? 1 : tensor(0).sizes()[dim], kind, negatives);
  }

  void floats(const Tensor& values, const char* message, c10::function_ref<Expr(Expr)> holds) {
    if (!isReadable(values) || !values.is_floating_point()) return;
    record([&] { check(~holds(readMath(values, typeOf(values))), message); });
  }

  const char* name_;
  Arguments arguments_;
  bool has_recorded_ = false;
};

/// A name stands for the in-place and `out=` forms too.
const std::unordered_map<std::string_view, DataChecks::Rule> kRules{
    {"aten::_assert_async", &DataChecks::assertion},
    {"aten::_embedding_bag", &DataChecks::bags},
    {"aten::_embedding_bag_forward_only", &DataChecks::bags},
    {"aten::_index_put_impl", &DataChecks::advanced},
    {"aten::binary_cross_entropy", &DataChecks::probabilities},
    {"aten::embedding_renorm", &DataChecks::renormedRows},
    {"aten::gather", &DataChecks::alongDim<ErrorKind::Runtime>},
    {"aten::index", &DataChecks::advanced},
    {"aten::index_add", &DataChecks::addedSlices},
    {"aten::index_copy", &DataChecks::alongDim<ErrorKind::Index>},
    {"aten::index_fill", &DataChecks::alongDim<ErrorKind::Index, Negatives::Wrap>},
    {"aten::index_reduce", &DataChecks::alongDim<ErrorKind::Index>},
    {"aten::index_select", &DataChecks::selectedSlices},
    {"aten::masked_scatter", &DataChecks::maskedSource},
    {"aten::max_unpool2d", &DataChecks::unpooled},
    {"aten::max_unpool3d", &DataChecks::unpooled},
    {"aten::multi_margin_loss", &DataChecks::marginLabels<0>},
    {"aten::multilabel_margin_loss_forward", &DataChecks::marginLabels<-1>},
    {"aten::multinomial", &DataChecks::weightsOfCategories},
    {"aten::nll_loss2d_forward", &DataChecks::labels},
    {"aten::nll_loss_forward", &DataChecks::labels},
    {"aten::poisson", &DataChecks::rates},
    {"aten::put", &DataChecks::flat},
    {"aten::scatter", &DataChecks::alongDim<ErrorKind::Runtime>},
    {"aten::scatter_add", &DataChecks::alongDim<ErrorKind::Runtime>},
    {"aten::scatter_reduce", &DataChecks::alongDim<ErrorKind::Runtime>},
    {"aten::take", &DataChecks::flat}};

}  // namespace

bool checkDataFor(const c10::OperatorHandle& op, Arguments arguments) {
  const std::string& name = op.operator_name().name;
  const auto rule =
      kRules.find(std::string_view(name).substr(0, name.size() - (name.ends_with('_') ? 1 : 0)));
  if (rule == kRules.end()) return false;
  // With an empty `self` a kernel looks at no data, unless it has an element to move for each
  // index.
  const Tensor& self = arguments[0].toTensor();
  const bool follows_index = name == "aten::gather";
  if (self.layout() != at::kStrided || (self.numel() == 0 && !follows_index)) return false;
  DataChecks checks(name.c_str(), arguments);
  (checks.*rule->second)();
  return checks.hasRecorded();
}

}  // namespace weft::aten
