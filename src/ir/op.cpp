#include "ir/op.h"

#include <array>

namespace weft {
namespace {

struct OpInfo {
  std::string_view name;
  int cost;
};

#define WEFT_INFO(name, cost) OpInfo{#name, cost},
constexpr std::array kOps{WEFT_ALL_OPS(WEFT_INFO)};
#undef WEFT_INFO

}  // namespace

std::string_view nameOf(Op op) { return kOps[static_cast<size_t>(op)].name; }
int costOf(Op op) { return kOps[static_cast<size_t>(op)].cost; }

}  // namespace weft
