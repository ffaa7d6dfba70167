#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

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

  /// `key` must be new. Returns what has had to go.
  std::vector<std::shared_ptr<Value>> insert(std::string key, std::shared_ptr<Value> value,
                                             size_t weight) {
    entries_.push_front({std::move(key), std::move(value), weight});
    index_.emplace(entries_.front().key, entries_.begin());
    weight_ += weight;
    std::vector<std::shared_ptr<Value>> evicted;
    while (weight_ > capacity_ && entries_.size() > 1) {
      evicted.push_back(entries_.back().value);
      erase(std::prev(entries_.end()));
    }
    return evicted;
  }

  template <typename Predicate>
  void eraseIf(Predicate holds) {
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      entry = holds(*entry->value) ? erase(entry) : std::next(entry);
    }
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Value> value;
    size_t weight;
  };

  using Position = typename std::list<Entry>::iterator;

  Position erase(Position entry) {
    weight_ -= entry->weight;
    index_.erase(entry->key);
    return entries_.erase(entry);
  }

  size_t capacity_;
  size_t weight_ = 0;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, Position> index_;
};

}  // namespace weft
