#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>

namespace railyard {

/// Keeps the `capacity` most recently used values. A search is linear, so it suits only a few
/// dozen. Thread-safe.
template <class Key, class Value, std::size_t capacity>
class LruCache {
 public:
  /// Null if the key is not cached.
  std::shared_ptr<Value> find(const auto& key) {
    const std::lock_guard lock(mutex_);
    const auto found =
        std::ranges::find_if(entries_, [&](const auto& entry) { return entry.first == key; });
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return found->second;
  }

  /// Returns `value`.
  std::shared_ptr<Value> add(Key key, std::shared_ptr<Value> value) {
    const std::lock_guard lock(mutex_);
    entries_.emplace_front(std::move(key), value);
    if (entries_.size() > capacity) entries_.pop_back();
    return value;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    entries_.clear();
  }

 private:
  std::mutex mutex_;
  std::list<std::pair<Key, std::shared_ptr<Value>>> entries_;
};

}  // namespace railyard
