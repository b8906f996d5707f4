#pragma once

#include <unistd.h>

#include <atomic>
#include <functional>
#include <memory>

// Objects that own threads or locks, and so are made anew in a forked child. The child never
// touches the parent's instance: its locks may be held, and its threads are gone.
namespace railyard {

template <class T>
struct MadeInProcess {
  pid_t process = 0;
  std::unique_ptr<T> value;
  MadeInProcess* inherited = nullptr;  ///< Keeps leak checkers quiet.

  /// Returns this process's instance, making it if needed. Takes no lock, since a fork could leave
  /// one held.
  static T& own(std::atomic<MadeInProcess*>& current, const auto& make) {
    MadeInProcess* known = current;
    while (known == nullptr || known->process != ::getpid()) {
      auto fresh = std::make_unique<MadeInProcess>(MadeInProcess{::getpid(), make(), known});
      if (current.compare_exchange_strong(known, fresh.get())) known = fresh.release();
    }
    return *known->value;
  }
};

template <class T>
class PerProcess {
 public:
  explicit PerProcess(std::function<std::unique_ptr<T>()> make) : make_(std::move(make)) { get(); }
  PerProcess(const PerProcess&) = delete;
  ~PerProcess() {
    if (is_own()) delete current_.load();
  }

  T& get() { return MadeInProcess<T>::own(current_, make_); }
  [[nodiscard]] bool is_own() const { return current_.load()->process == ::getpid(); }

 private:
  std::function<std::unique_ptr<T>()> make_;
  std::atomic<MadeInProcess<T>*> current_ = nullptr;
};

/// The process's one T: made on first use, and never destroyed.
template <class T>
T& process_wide() {
  static constinit std::atomic<MadeInProcess<T>*> current = nullptr;
  return MadeInProcess<T>::own(current, [] { return std::make_unique<T>(); });
}

}  // namespace railyard
