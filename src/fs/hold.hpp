#pragma once

#include <mutex>
#include <optional>

#include "container/edits.hpp"

namespace railyard::fs {

/// Keeps clean-up off this process's objects that no tree has yet, or has any more. Thread-safe.
class Hold {
 public:
  Hold(Store& store, const Context& context)
      : container_(store, context), id_(context.runtime.random_id()) {}

  /// Where the next object goes. It is held from now on.
  EditDestination destination();
  /// Holds an object that is stored already.
  void extend_to(std::uint64_t epoch);

  /// Counts the calls of destination().
  [[nodiscard]] std::uint64_t uses() const;
  /// Lets go, unless it has been used since uses() said so.
  void release(std::uint64_t uses);
  /// Shows that its holder lives, if that is due.
  void renew();
  [[nodiscard]] bool is_held() const;

 private:
  void post(std::uint64_t epoch);

  mutable std::mutex mutex_;
  Container container_;
  std::string id_;
  std::optional<std::uint64_t> epoch_;
  std::optional<EditDestination> destination_;
  Instant posted_;
  std::uint64_t uses_ = 0;
};

}  // namespace railyard::fs
