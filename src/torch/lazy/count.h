#pragma once

#include "ir/condition.h"
#include "torch/device/storage.h"

namespace weft::aten {

/// A symbol, whose value the device will put in a storage of one int64.
class Count final : public Symbol {
 public:
  explicit Count(Bounds bounds) : Symbol(bounds), cell_(makeStorage(sizeof(int64_t))) {}

  /// Every symbol of the device is one.
  static Storage& cellOf(const Symbol& symbol) {
    return storageOf(static_cast<const Count&>(symbol).cell_);
  }

 private:
  c10::Storage cell_;
};

/// These wait, unless what is known is enough.
int64_t resolve(const Size& size);
bool resolve(const Condition& condition);

}  // namespace weft::aten
