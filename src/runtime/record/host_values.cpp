#include "runtime/record/host_values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "runtime/run/transfer.h"

namespace weft {
namespace {

/// Bounds the time of one question, and the depth of its recursion.
constexpr int kMaxVisits = 256;
/// A link of a chain costs about as much as scanning this many elements, and earns this many
/// visits.
constexpr int64_t kElementsPerLink = 16;
constexpr int kVisitsPerLink = 4;
constexpr size_t kRememberedRanges = 32;
/// Every float type that is followed holds the integers below this.
constexpr double kExactIntegers = 0x1p24;
/// Few enough that the values of all nodes stay in the cache.
constexpr int64_t kSampleSize = 1024;
/// Of a larger value, only the range is foreseen.
constexpr int64_t kMaxForeseenElements = 4096;
/// Enough for the rows of an edge list, in two types.
constexpr size_t kMaxRegions = 4;

Ints consecutive(int64_t first, int64_t end) {
  Ints positions(end - first);
  std::iota(positions.begin(), positions.end(), first);
  return positions;
}

/// Calls `use` with a number of the C++ type that has `type`'s bytes, if there is one.
bool withCppType(DType type, auto use) {
  switch (type) {
    case DType::Bool:
    case DType::U8: use(uint8_t{}); return true;
    case DType::U16: use(uint16_t{}); return true;
    case DType::U32: use(uint32_t{}); return true;
    case DType::I8: use(int8_t{}); return true;
    case DType::I16: use(int16_t{}); return true;
    case DType::I32: use(int32_t{}); return true;
    case DType::I64: use(int64_t{}); return true;
    case DType::F32: use(float{}); return true;
    case DType::F64: use(double{}); return true;
    default: return false;
  }
}

template <typename T>
void widenBy(Range& range, const T* data, IntSpan sizes, IntSpan strides) {
  if (sizes.size() > 1) {
    for (int64_t i = 0; i < sizes[0]; ++i) {
      widenBy(range, data + (i * strides[0]), sizes.subspan(1), strides.subspan(1));
    }
    return;
  }
  auto [low, high] = range;
  for (int64_t i = 0; i < sizes[0]; ++i) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number.
    const auto value = static_cast<int64_t>(data[i * strides[0]]);
    low = std::min(low, value);
    high = std::max(high, value);
  }
  range = {low, high};
}

/// Each element once, in the order of memory, and with at least one dimension.
Layout distinctElements(Layout layout) {
  for (size_t d = 0; d < layout.rank(); ++d) {
    if (layout.strides[d] == 0) layout.sizes[d] = 1;
  }
  layout = layout.permuted(layout.memoryOrder()).coalesced();
  return layout.rank() > 0 ? layout : Layout{{1}, {1}, layout.offset};
}

/// Replaces positions among the elements that `layout` selects by those in its source.
void followLayout(Ints& positions, const Layout& layout) {
  const auto [sizes, strides, offset] = layout.coalesced();
  for (int64_t& position : positions) {
    int64_t rest = position;
    position = offset;
    for (size_t d = sizes.size(); d-- > 1; rest /= sizes[d])
      position += rest % sizes[d] * strides[d];
    if (!sizes.empty()) position += rest * strides[0];
  }
}

/// Where an element of a Pad lies in its inside, or -1.
int64_t placeInPad(int64_t position, IntSpan sizes, IntSpan inside, IntSpan starts) {
  int64_t place = 0;
  int64_t stride = 1;
  for (size_t d = sizes.size(); d-- > 0; position /= sizes[d], stride *= inside[d]) {
    const int64_t coordinate = (position % sizes[d]) - starts[d];
    if (coordinate < 0 || coordinate >= inside[d]) return -1;
    place += coordinate * stride;
  }
  return place;
}

/// From a region's first element to its last, or -1 unless it is nested: each dimension steps over
/// all that the later ones reach.
int64_t reachOf(const Layout& region) {
  int64_t reach = 0;
  for (size_t d = region.rank(); d-- > 0; reach += (region.sizes[d] - 1) * region.strides[d]) {
    if (region.strides[d] <= reach) return -1;
  }
  return reach;
}

/// Where an element lies in a nested region, or -1.
int64_t placeInRegion(int64_t position, const Layout& region) {
  int64_t rest = position - region.offset;
  int64_t place = 0;
  for (size_t d = 0; d < region.rank(); rest %= region.strides[d++]) {
    if (rest < 0 || rest / region.strides[d] >= region.sizes[d]) return -1;
    place = (place * region.sizes[d]) + (rest / region.strides[d]);
  }
  return rest == 0 ? place : -1;
}

/// Returns false for what it does not know, or what would overflow.
bool combine(Op op, Ints& left, const Ints& right) {
  bool overflows = false;
  const auto each = [&](auto function) {
    std::ranges::transform(left, right, left.begin(), function);
    return !overflows;
  };
  const auto dividing = [&](auto function) {
    return std::ranges::min(right) > 0 && each(function);
  };
  // clang-format off
  switch (op) {
    case Op::Add: return each([&](auto a, auto b) { overflows |= __builtin_add_overflow(a, b, &a); return a; });
    case Op::Sub: return each([&](auto a, auto b) { overflows |= __builtin_sub_overflow(a, b, &a); return a; });
    case Op::Mul: return each([&](auto a, auto b) { overflows |= __builtin_mul_overflow(a, b, &a); return a; });
    case Op::Div: return dividing(std::divides());
    case Op::Rem: return dividing(std::modulus());
    case Op::Min: return each([](auto a, auto b) { return std::min(a, b); });
    case Op::Max: return each([](auto a, auto b) { return std::max(a, b); });
    case Op::And: return each(std::bit_and());
    case Op::Or: return each(std::bit_or());
    case Op::Xor: return each(std::bit_xor());
    case Op::Equal: return each(std::equal_to());
    case Op::NotEqual: return each(std::not_equal_to());
    case Op::Less: return each(std::less());
    case Op::LessEqual: return each(std::less_equal());
    default: return false;
  }
  // clang-format on
}

bool isWideFloat(DType type) { return isFloat(type) && !isNarrowFloat(type); }

bool isSmallInteger(double number) {
  return std::abs(number) < kExactIntegers && number == std::trunc(number);
}

/// The same, for one operand of type `from`.
bool transform(Op op, DType from, DType to, Ints& values) {
  for (int64_t& value : values) {
    if (isFloat(to)) {
      const double number =
          isFloat(from) ? std::bit_cast<double>(value) : static_cast<double>(value);
      if (!isSmallInteger(number)) return false;
      value = std::bit_cast<int64_t>(number);
    } else if (isFloat(from)) {
      const auto number = std::bit_cast<double>(value);
      if (op != Op::Cast || to == DType::Bool || !(std::abs(number) < 0x1p62)) return false;
      value = static_cast<int64_t>(number);
    } else if (op == Op::Cast) {
      if (to == DType::Bool) value = value != 0 ? 1 : 0;
    } else if (op == Op::Not) {
      value = to == DType::Bool ? 1 - value : ~value;
    } else if (op == Op::Abs && value >= 0) {
      continue;
    } else if ((op != Op::Neg && op != Op::Abs) || __builtin_sub_overflow(0, value, &value)) {
      return false;
    }
  }
  return true;
}

}  // namespace

HostValues::Verdict HostValues::judge(NodeId failed, NodeId culprit) {
  if (rangeOf(failed).high == 0) return {Verdict::Kind::Passes};
  const int64_t count = graph_.elementCount(failed);
  for (int64_t first = 0; first < count; first += kSampleSize) {
    links_ = visits_ = 0;
    Sample sample{consecutive(first, std::min(first + kSampleSize, count))};
    const Elements flags = valuesOf(failed, sample);
    if (!flags) return {};
    const auto found = std::ranges::find(*flags, 1);
    if (found == flags->end()) continue;
    const Elements blamed = valuesOf(culprit, sample);
    return blamed ? Verdict{Verdict::Kind::Fails, (*blamed)[found - flags->begin()]} : Verdict{};
  }
  return {Verdict::Kind::Passes};
}

KnownIntegers HostValues::foresee(NodeId id) {
  const DType type = graph_[id].type;
  KnownIntegers known{.type = type, .range = rangeOf(id)};
  const int64_t count = graph_.elementCount(id);
  if (count > kMaxForeseenElements) return known;
  // Most values that are unknown are so in their last element.
  links_ = visits_ = 0;
  if (!valuesAt(id, {count - 1})) return known;
  links_ = visits_ = 0;
  const Elements values = valuesAt(id, consecutive(0, count));
  if (!values) return known;
  known.bytes.resize(graph_.byteCount(id));
  withCppType(type, [&]<typename T>(T /*sample*/) {
    std::ranges::transform(*values, reinterpret_cast<T*>(known.bytes.data()),
                           [](int64_t value) { return static_cast<T>(value); });
  });
  const auto [low, high] = std::ranges::minmax(*values);
  known.range = {low, high};
  return known;
}

bool HostValues::affordsLink() { return ++links_ * kElementsPerLink <= scan_limit_; }

bool HostValues::isForeseen(const Buffer& buffer) const {
  return buffer.known && (buffer.ticket == 0 || buffer.ticket > visibility_.doubted);
}

const std::byte* HostValues::bytesOf(Buffer& buffer) {
  if (isForeseen(buffer) && !buffer.known->bytes.empty()) return buffer.known->bytes.data();
  if (!visibility_.reads_memory) return nullptr;
  if (buffer.ticket > visibility_.finished) {
    missed_task_ = missed_task_ == 0 ? buffer.ticket : std::min(missed_task_, buffer.ticket);
    return nullptr;
  }
  const Memory& memory = buffer.forms.pinnedPlain();
  const bool is_sound = !buffer.skipped_write.cause && Transfer::filling(memory) == nullptr;
  return is_sound ? memory.get() : nullptr;
}

Range HostValues::rangeOf(NodeId id) {
  const Range all = Range::of(graph_[id].type);
  const std::span latest = std::span(ranges_).last(std::min(ranges_.size(), kRememberedRanges));
  const auto seen = std::ranges::find(latest, id, &std::pair<NodeId, Range>::first);
  if (seen != latest.end()) return seen->second;
  if (!hasRange(graph_[id].type) || ++visits_ > kMaxVisits) return all;
  const Range found = findRange(id);
  return ranges_.emplace_back(id, all.contains(found) ? found : all).second;
}

Range HostValues::findRange(NodeId id) {
  const Op op = graph_[id].op;
  const DType type = graph_[id].type;
  const NodeSpan operands = graph_.operands(id);
  const auto hasOwnType = [&](size_t i) { return graph_[operands[i]].type == type; };
  switch (op) {
    case Op::Input: return rangeInBuffer(id, type, Layout::rowMajor({graph_.elementCount(id)}));
    case Op::Constant: return {graph_.attributes(id)[0], graph_.attributes(id)[0]};
    case Op::Scalar: return {trace_.scalars[graph_.slot(id)], trace_.scalars[graph_.slot(id)]};
    case Op::Iota: return {0, graph_.elementCount(id) - 1};
    case Op::View:
      if (graph_[operands[0]].op == Op::Input) {
        return rangeInBuffer(operands[0], type, graph_.layout(id));
      }
      [[fallthrough]];
    case Op::Gather:
    case Op::Anchor:
    case Op::Keep: return hasOwnType(0) ? rangeOf(operands[0]) : Range::of(type);
    case Op::Update:
    case Op::Scatter: return rangeOfWrites(id);
    case Op::Pad: return unite(rangeOf(operands[1]), rangeOf(operands[0]));
    case Op::Reduce:
    case Op::Scan: {
      if (graph_.combiner(id) == Op::Mul) return Range::of(type);
      const Range terms = rangeOf(operands[0]);
      if (graph_.combiner(id) != Op::Add) return terms;
      int64_t count = 1;
      const IntSpan sizes = graph_.shape(operands[0]);
      for (size_t d = 0; d < sizes.size(); ++d) count *= graph_.reduces(id, d) ? sizes[d] : 1;
      return rangeOfSum(type, terms, count);
    }
    default: break;
  }
  if (!isPointwise(op)) return Range::of(type);
  std::array<Range, 3> ranges{};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!hasRange(graph_[operands[i]].type)) return Range::of(type);
    ranges[i] = rangeOf(operands[i]);
  }
  return rangeOfPointwise(op, type, std::span(ranges).first(operands.size()));
}

Range HostValues::rangeOfWrites(NodeId id) {
  const DType type = graph_[id].type;
  Range range{Range::of(type).high, Range::of(type).low};
  for (; isPartialWrite(graph_[id].op); id = graph_.operands(id)[0]) {
    const NodeId value = graph_.operands(id)[1];
    const bool is_plain = graph_.writeCombiner(id) == kOverwrite && graph_[value].type == type;
    if (!is_plain || range == Range::of(type) || !affordsLink()) return Range::of(type);
    const int before = visits_;
    range = unite(range, rangeOf(value));
    visits_ = std::max(before, visits_ - kVisitsPerLink);
  }
  return unite(range, rangeOf(id));
}

Range HostValues::rangeInBuffer(NodeId input, DType type, const Layout& layout) {
  Buffer& buffer = bufferOf(input);
  const bool has_range = isForeseen(buffer) && buffer.known->type == type;
  const Range foreseen = has_range ? buffer.known->range : Range::of(type);
  const std::byte* bytes = bytesOf(buffer);
  if (bytes == nullptr) return foreseen;

  Layout region = distinctElements(layout);
  for (const Buffer::Scan& scan : buffer.scans) {
    if (scan.type == type && scan.region == region) return scan.range;
  }
  if (product(region.sizes) > scan_limit_) return foreseen;
  Range range{Range::of(type).high, Range::of(type).low};
  withCppType(type, [&]<typename T>(T /*sample*/) {
    widenBy(range, reinterpret_cast<const T*>(bytes) + region.offset, region.sizes, region.strides);
  });
  // The batches that are sliced from a data set do not displace the range of the whole.
  if (buffer.scans.size() == kMaxRegions) {
    buffer.scans.erase(std::ranges::min_element(
        buffer.scans, {}, [](const Buffer::Scan& scan) { return product(scan.region.sizes); }));
  }
  buffer.scans.push_back({type, std::move(region), range});
  return range;
}

HostValues::Elements HostValues::valuesAt(NodeId id, Ints positions) {
  if (positions.empty()) return positions;
  Sample sample{std::move(positions)};
  return valuesOf(id, sample);
}

HostValues::Elements HostValues::valuesOf(NodeId id, Sample& sample) {
  const auto seen = std::ranges::find(sample.values, id, &std::pair<NodeId, Ints>::first);
  if (seen != sample.values.end()) return seen->second;
  if (++visits_ > kMaxVisits) return std::nullopt;
  // An operand with no dimensions stands for all elements.
  const bool is_broadcast = graph_[id].rank == 0 && sample.positions != Ints{0};
  Elements values = is_broadcast ? valuesAt(id, {0}) : findValues(id, sample);
  if (!values) return std::nullopt;
  // What has wrapped around is left to the kernels.
  const auto [low, high] = std::ranges::minmax(*values);
  if (!Range::of(graph_[id].type).contains({low, high})) return std::nullopt;
  if (is_broadcast) values->assign(sample.positions.size(), low);
  sample.values.emplace_back(id, *values);
  return values;
}

HostValues::Elements HostValues::findValues(NodeId id, Sample& sample) {
  const DType type = graph_[id].type;
  const Ints& positions = sample.positions;
  switch (graph_[id].op) {
    case Op::Input: return loadedValues(id, type, positions);
    case Op::Iota: return positions;
    case Op::Constant:
    case Op::Scalar: {
      const bool is_scalar = graph_[id].op == Op::Scalar;
      const int64_t bits = is_scalar ? trace_.scalars[graph_.slot(id)] : graph_.attributes(id)[0];
      // Any other float is rounded to its type only in the kernel.
      const bool is_exact =
          hasRange(type) || (isWideFloat(type) && isSmallInteger(std::bit_cast<double>(bits)));
      return is_exact ? Ints(positions.size(), bits) : Elements();
    }
    case Op::Anchor:
    case Op::Keep: return valuesAt(graph_.operands(id)[0], positions);
    case Op::View:
    case Op::Gather: return selectedValues(id, sample);
    case Op::Pad:
    case Op::Update: return overlaidValues(id, positions);
    default: return isPointwise(graph_[id].op) ? pointwiseValues(id, sample) : std::nullopt;
  }
}

HostValues::Elements HostValues::pointwiseValues(NodeId id, Sample& sample) {
  const Op op = graph_[id].op;
  const NodeSpan operands = graph_.operands(id);
  const DType from = graph_[operands[0]].type;
  const DType to = graph_[id].type;
  const bool is_followed =
      op == Op::Cast ? hasRange(to) || isWideFloat(to) : hasRange(from) && hasRange(to);
  if (!is_followed) return std::nullopt;
  std::array<Ints, 3> values;
  for (size_t i = 0; i < operands.size(); ++i) {
    Elements operand = valuesOf(operands[i], sample);
    if (!operand) return std::nullopt;
    values[i] = std::move(*operand);
  }
  Ints& result = values[0];
  if (op == Op::Select) {
    for (size_t i = 0; i < result.size(); ++i) result[i] = values[result[i] == 1 ? 1 : 2][i];
    return std::move(result);
  }
  const bool is_known =
      operands.size() == 1 ? transform(op, from, to, result) : combine(op, result, values[1]);
  return is_known ? Elements(std::move(result)) : std::nullopt;
}

HostValues::Elements HostValues::selectedValues(NodeId id, Sample& sample) {
  Ints places = sample.positions;
  followLayout(places, graph_.layout(id));
  const NodeSpan indices = graph_.indices(id);
  for (size_t k = 0; k < indices.size(); ++k) {
    const Elements steps = valuesOf(indices[k], sample);
    if (!steps) return std::nullopt;
    const auto [extent, stride] = graph_.indexedAxis(id, k);
    for (size_t i = 0; i < places.size(); ++i) {
      // Its own check fails, and what was gathered means nothing.
      if ((*steps)[i] < 0 || (*steps)[i] >= extent) return std::nullopt;
      places[i] += (*steps)[i] * stride;
    }
  }
  const NodeId source = graph_.operands(id)[0];
  const DType type = graph_[id].type;
  if (graph_[source].op == Op::Input) return loadedValues(source, type, std::move(places));
  return graph_[source].type == type ? valuesAt(source, std::move(places)) : std::nullopt;
}

HostValues::Elements HostValues::overlaidValues(NodeId id, IntSpan positions) {
  Ints values(positions.size());
  // Which of `positions` no layer has covered so far.
  Ints open = consecutive(0, std::ssize(positions));
  // `place_of` says where a position lies in the layer, or -1.
  const auto cover = [&](NodeId layer, auto place_of) {
    Ints slots;
    Ints places;
    std::erase_if(open, [&](int64_t slot) {
      const int64_t place = place_of(positions[slot]);
      if (place < 0) return false;
      slots.push_back(slot);
      places.push_back(place);
      return true;
    });
    const Elements found = valuesAt(layer, std::move(places));
    for (size_t i = 0; found && i < slots.size(); ++i) values[slots[i]] = (*found)[i];
    return found.has_value();
  };
  const auto finish = [&](NodeId lowest_layer) {
    return cover(lowest_layer, std::identity()) ? Elements(std::move(values)) : std::nullopt;
  };
  if (graph_[id].op == Op::Pad) {
    const NodeId inside = graph_.operands(id)[0];
    const auto place_of = [&](int64_t position) {
      return placeInPad(position, graph_.shape(id), graph_.shape(inside), graph_.attributes(id));
    };
    return cover(inside, place_of) ? finish(graph_.operands(id)[1]) : std::nullopt;
  }
  const auto [lowest, highest] = std::ranges::minmax(positions);
  for (; graph_[id].op == Op::Update && !open.empty(); id = graph_.operands(id)[0]) {
    const NodeId value = graph_.operands(id)[1];
    const Layout region = graph_.layout(id).coalesced();
    const int64_t reach = reachOf(region);
    if (graph_[value].type != graph_[id].type || reach < 0 || !affordsLink()) return std::nullopt;
    if (region.offset > highest || region.offset + reach < lowest) continue;
    const int before = visits_;
    if (!cover(value, [&](int64_t at) { return placeInRegion(at, region); })) return std::nullopt;
    visits_ = std::max(before, visits_ - kVisitsPerLink);
  }
  return finish(id);
}

HostValues::Elements HostValues::loadedValues(NodeId input, DType type, Ints positions) {
  const std::byte* bytes = bytesOf(bufferOf(input));
  const auto load = [&]<typename T>(T /*sample*/) {
    for (int64_t& position : positions) {
      const T value = reinterpret_cast<const T*>(bytes)[position];
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number.
      position = std::is_integral_v<T> ? static_cast<int64_t>(value)
                                       : std::bit_cast<int64_t>(static_cast<double>(value));
    }
  };
  return bytes != nullptr && withCppType(type, load) ? Elements(std::move(positions))
                                                     : std::nullopt;
}

}  // namespace weft
