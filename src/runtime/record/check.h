#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace weft {

enum class ErrorKind : uint8_t { Runtime, Index };

/// What a Check node reports if it fails. Like a scalar's value, it is kept beside the graph.
struct CheckError {
  ErrorKind kind = ErrorKind::Runtime;
  std::string text;
  /// If there is any, the value that is to blame stands between the two texts.
  std::optional<std::string> more_text;
  /// The operator and the user's line.
  std::string origin;

  std::string messageAtCall(int64_t culprit) const {
    return more_text ? text + std::to_string(culprit) + *more_text : text;
  }
  std::string lateMessage(int64_t culprit) const {
    return messageAtCall(culprit) + " (" + origin + ")";
  }
};

}  // namespace weft
