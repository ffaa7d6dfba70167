#include "torch/lazy/count.h"
#include "torch/device/device.h"
#include "torch/device/selection.h"

namespace weft::aten {
namespace {

int64_t waitForCount(Symbol& symbol) {
  if (const std::optional<int64_t> known = symbol.value()) return *known;
  const OnDevice on_device(Count::cellOf(symbol).device());
  const Memory cell = waiter().fetch(Count::cellOf(symbol), FlushCause::ReadOfSize);
  metrics().add(Counter::HostReads);
  const int64_t value = deviceMemory().numberIn(cell);
  symbol.setValue(value);
  return value;
}

}  // namespace

int64_t resolve(const Size& size) { return size.simplified().evaluate(waitForCount); }

bool resolve(const Condition& condition) {
  const std::optional<bool> known = condition.known();
  return known ? *known : condition.evaluate(waitForCount);
}

}  // namespace weft::aten
