#pragma once

#include <unistd.h>

#include <atomic>
#include <functional>
#include <memory>

namespace railyard {

/// Something with threads and locks, of which a forked child gets one of its own. The parent's is
/// left untouched there: its locks may be held, and its threads are gone.
template <class T>
class PerProcess {
 public:
  explicit PerProcess(std::function<std::unique_ptr<T>()> make) : make_(std::move(make)) { get(); }
  PerProcess(const PerProcess&) = delete;
  ~PerProcess() {
    if (is_own()) delete current_.load();
  }

  T& get() {
    Made* known = current_;
    while (known == nullptr || known->process != ::getpid()) {
      auto fresh = std::make_unique<Made>(Made{::getpid(), make_(), known});
      if (current_.compare_exchange_strong(known, fresh.get())) known = fresh.release();
    }
    return *known->value;
  }

  [[nodiscard]] bool is_own() const { return current_.load()->process == ::getpid(); }

 private:
  struct Made {
    pid_t process = 0;
    std::unique_ptr<T> value;
    Made* inherited = nullptr;
  };

  std::function<std::unique_ptr<T>()> make_;
  std::atomic<Made*> current_ = nullptr;
};

}  // namespace railyard
