#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft {

enum class FlushCause : uint8_t {
  Sync,
  OptimizerStep,
  Budget,
  HeadStart,
  Replay,
  Collective,
  Event,
  Blocking,
  Failure,
  /// A trace holds the work of one device.
  OtherDevice,
  /// Work runs under the settings of its call.
  Settings,
  OutOfMemory,
  /// A copy to the host.
  Read,
  ReadOfNumber,
  ReadOfCondition,
  /// Of a size that depends on data.
  ReadOfSize,
  ImmediateOperator,
  /// A copy to one of PyTorch's own tensors in the same memory.
  CopyOnDevice,
  CopyBetweenDevices,
};

/// Whether the value is wanted where it is, so that its work need only have been launched.
constexpr bool staysOnDevice(FlushCause cause) { return cause >= FlushCause::ImmediateOperator; }

/// Why the program starts work, or waits for it.
struct Reason {
  Reason(FlushCause cause, std::string_view operator_name = {})
      : cause(cause), operator_name(operator_name) {}

  FlushCause cause;
  /// The one that needs the value, if it is known.
  std::string_view operator_name;
};

/// A line of the user's own code.
struct CallSite {
  /// Empty if there is none.
  std::string file;
  int line = 0;
  /// What the line asked a library for, if that explains more than the cause does: "print".
  std::string_view purpose;
};

/// Such as "a read (item)".
std::string toString(const Reason& reason, const CallSite& site);
/// Such as " at train.py:12", or nothing.
std::string placeOf(const CallSite& site);

}  // namespace weft
