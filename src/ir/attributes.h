#pragma once

#include "ir/layout.h"

// For nodes whose attributes are a structure.

namespace weft {

inline void appendCounted(Ints& attributes, const auto& list) {
  attributes.push_back(std::ssize(list));
  attributes.insert(attributes.end(), list.begin(), list.end());
}

inline void appendLayout(Ints& attributes, const Layout& layout) {
  attributes.push_back(std::ssize(layout.sizes));
  attributes.insert(attributes.end(), layout.sizes.begin(), layout.sizes.end());
  attributes.insert(attributes.end(), layout.strides.begin(), layout.strides.end());
  attributes.push_back(layout.offset);
}

class AttributeReader {
 public:
  explicit AttributeReader(IntSpan attributes) : rest_(attributes) {}

  bool isDone() const { return rest_.empty(); }
  int64_t number() { return numbers(1)[0]; }
  Layout layout() {
    const auto rank = static_cast<size_t>(number());
    return {numbers(rank), numbers(rank), number()};
  }
  Ints counted() { return numbers(static_cast<size_t>(number())); }
  Ints numbers(size_t count) {
    ensure(count <= rest_.size(), "a node lacks attributes");
    const IntSpan taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return toInts(taken);
  }

 private:
  IntSpan rest_;
};

}  // namespace weft
