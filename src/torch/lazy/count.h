#pragma once

#include "ir/condition.h"
#include "torch/device/storage.h"

namespace weft::aten {

/// A symbol, whose value the device will put in a storage of one int64.
class Count final : public Symbol {
 public:
  explicit Count(Bounds bounds) : Symbol(bounds), cell_(makeStorage(sizeof(int64_t))) {}

  /// Every symbol of the device is one.
  static Count& of(Symbol& symbol) { return static_cast<Count&>(symbol); }
  static Storage& cellOf(Symbol& symbol) { return storageOf(of(symbol).cell_); }

  /// True the first time: the operator that asks is the one that gives it its value.
  bool claim() { return !is_claimed_.exchange(true); }

 private:
  c10::Storage cell_;
  std::atomic<bool> is_claimed_ = false;
};

/// These wait, unless what is known is enough.
int64_t resolve(const Size& size);
bool resolve(const Condition& condition);

}  // namespace weft::aten
