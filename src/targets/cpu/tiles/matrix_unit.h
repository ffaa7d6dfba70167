#pragma once

#include <cstddef>
#include <cstdint>

namespace weft::cpu {

/// A unit that multiplies whole blocks of BF16, such as Intel's AMX. Its code comes from the
/// program that embeds Weft, and takes the place of a tile.
class MatrixUnit {
 public:
  /// Strides are in elements. `panel` is as `Panels` describes it, with groups of two.
  struct Work {
    int64_t rows;
    int64_t columns;
    int64_t depth;
    const std::byte* left;
    int64_t left_stride;
    const std::byte* panel;
    int64_t panel_width;
    float* result;
    int64_t result_stride;
    bool accumulates;
  };

  /// For the plans that are made from now on. It is null if there is none.
  static const MatrixUnit* current;

  virtual ~MatrixUnit() = default;
  /// The program may turn it off at any time.
  virtual bool isEnabled() const = 0;
  virtual void multiply(const Work& work) const = 0;
  /// Follows the calling thread's last product for now.
  virtual void release() const = 0;
};

}  // namespace weft::cpu
