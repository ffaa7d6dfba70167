#include "targets/pjrt/protos.h"

#include <map>

#include "ir/layout.h"

namespace weft::pjrt {
namespace {

// The numbers of fields, from xla_data.proto, hlo.proto and compile_options.proto.
// clang-format off
namespace options { enum : uint8_t { kBuildOptions = 3, kOverrides = 7 }; }
namespace build {
enum : uint8_t {
  kDeviceOrdinal = 1, kReplicas = 4, kPartitions = 5, kUsesSpmd = 6, kDeviceAssignment = 9,
  kShardsResults = 12, kUsesShardy = 19
};
}
namespace assignment { enum : uint8_t { kReplicas = 1, kComputations = 2, kDevices = 3, kIds = 1 }; }
namespace entry { enum : uint8_t { kKey = 1, kValue = 2, kBool = 2 }; }
namespace hlo { enum : uint8_t { kModule = 1, kResultSharding = 12 }; }
namespace tiling {
enum : uint8_t {
  kKind = 1, kDims = 3, kDevices = 4, kElements = 5, kReplicatesLast = 6, kLastDims = 8,
  kIotaSizes = 9, kIotaOrder = 10
};
enum : uint8_t { kReplicated = 0, kTuple = 2, kTiled = 3 };
}
enum WireType : uint8_t { kVarint = 0, kEightBytes = 1, kCounted = 2, kFourBytes = 5 };
// clang-format on

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number > 0x7F; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

std::string field(unsigned tag, int64_t number) { return varint(tag << 3U) + varint(number); }

std::string field(unsigned tag, const std::string& bytes) {
  return varint((tag << 3U) | kCounted) + varint(bytes.size()) + bytes;
}

/// The fields of one message, by number.
class Message {
 public:
  explicit Message(std::string_view bytes) {
    while (!bytes.empty()) {
      const uint64_t key = takeVarint(bytes);
      const std::string_view start = bytes;
      const uint64_t wire = key & 7U;
      const uint64_t number = wire == kVarint || wire == kCounted ? takeVarint(bytes) : 0;
      const uint64_t length = wire == kCounted      ? number
                              : wire == kEightBytes ? 8
                              : wire == kFourBytes  ? 4
                                                    : 0;
      ensure(length <= bytes.size(), "a plugin's program is cut short");
      fields_[key >> 3U].push_back(wire == kVarint ? start.substr(0, start.size() - bytes.size())
                                                   : bytes.substr(0, length));
      bytes.remove_prefix(length);
    }
  }

  std::vector<std::string_view> all(unsigned tag) const {
    const auto found = fields_.find(tag);
    return found == fields_.end() ? std::vector<std::string_view>() : found->second;
  }
  Message message(unsigned tag) const { return Message(all(tag).empty() ? "" : all(tag).back()); }
  /// Whether they are packed or not.
  Ints numbers(unsigned tag) const {
    Ints list;
    for (std::string_view bytes : all(tag)) {
      while (!bytes.empty()) list.push_back(static_cast<int64_t>(takeVarint(bytes)));
    }
    return list;
  }
  int64_t number(unsigned tag) const { return numbers(tag).empty() ? 0 : numbers(tag).back(); }

 private:
  static uint64_t takeVarint(std::string_view& bytes) {
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
      ensure(!bytes.empty() && shift < 64, "a plugin's program is cut short");
      const auto byte = static_cast<uint8_t>(bytes[0]);
      bytes.remove_prefix(1);
      number |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return number;
    }
  }

  std::map<uint64_t, std::vector<std::string_view>> fields_;
};

Ints digitsIn(IntSpan sizes, int64_t position) {
  Ints digits(sizes.size());
  for (size_t d = sizes.size(); d-- > 0; position /= sizes[d]) digits[d] = position % sizes[d];
  return digits;
}

Parts partsOf(const Message& sharding) {
  if (sharding.number(tiling::kKind) == tiling::kReplicated) return {};
  ensure(sharding.number(tiling::kKind) == tiling::kTiled, "a result has an unknown sharding");
  const Ints dims = sharding.numbers(tiling::kDims);
  Ints devices = sharding.numbers(tiling::kDevices);
  if (devices.empty()) {
    // They count up, in an array that is then transposed.
    const Layout counted = Layout::rowMajor(sharding.numbers(tiling::kIotaSizes))
                               .permuted(sharding.numbers(tiling::kIotaOrder));
    for (int64_t position = 0; position < product(dims); ++position) {
      const Ints digits = digitsIn(counted.sizes, position);
      devices.push_back(0);
      for (size_t d = 0; d < digits.size(); ++d) devices.back() += digits[d] * counted.strides[d];
    }
  }
  const size_t copies =
      sharding.number(tiling::kReplicatesLast) + sharding.numbers(tiling::kLastDims).size();
  Parts parts(devices.size());
  for (int64_t position = 0; const int64_t device : devices) {
    parts.at(device) = digitsIn(dims, position++);
    parts[device].resize(dims.size() - copies);
  }
  return parts;
}

}  // namespace

std::string compileOptions(IntSpan device_ids, bool is_partitioned) {
  const int64_t count = std::ssize(device_ids);
  std::string devices = field(assignment::kReplicas, 1) + field(assignment::kComputations, count);
  for (const int64_t id : device_ids)
    devices += field(assignment::kDevices, field(assignment::kIds, id));
  std::string settings = field(build::kDeviceOrdinal, -1) + field(build::kReplicas, 1) +
                         field(build::kPartitions, count) +
                         field(build::kDeviceAssignment, devices);
  if (is_partitioned) {
    settings +=
        field(build::kUsesSpmd, 1) + field(build::kShardsResults, 1) + field(build::kUsesShardy, 1);
  }
  std::string all = field(options::kBuildOptions, settings);
  // Or XLA would drop the roundings to 16 bits between operators, and the NaNs in a maximum.
  for (const char* liberty : {"xla_allow_excess_precision", "xla_cpu_enable_fast_min_max"}) {
    all += field(options::kOverrides, field(entry::kKey, std::string(liberty)) +
                                          field(entry::kValue, field(entry::kBool, int64_t{0})));
  }
  return all;
}

std::vector<Parts> partsOfResults(std::string_view module, bool has_config) {
  const Message outer(module);
  const Message sharding =
      (has_config ? outer.message(hlo::kModule) : outer).message(hlo::kResultSharding);
  if (sharding.number(tiling::kKind) != tiling::kTuple) return {partsOf(sharding)};
  std::vector<Parts> results;
  for (const std::string_view element : sharding.all(tiling::kElements))
    results.push_back(partsOf(Message(element)));
  return results;
}

}  // namespace weft::pjrt
