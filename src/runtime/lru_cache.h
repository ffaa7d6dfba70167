#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_map>

namespace weft {

/// Maps keys to shared values, and forgets the least recently used beyond a total weight.
template <typename Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<Value> find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  /// `key` must be new.
  void insert(std::string key, std::shared_ptr<Value> value, size_t weight) {
    entries_.push_front({std::move(key), std::move(value), weight});
    index_.emplace(entries_.front().key, entries_.begin());
    weight_ += weight;
    for (; weight_ > capacity_ && entries_.size() > 1; entries_.pop_back()) {
      weight_ -= entries_.back().weight;
      index_.erase(entries_.back().key);
    }
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Value> value;
    size_t weight;
  };

  size_t capacity_;
  size_t weight_ = 0;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace weft
