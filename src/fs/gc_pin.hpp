#pragma once

#include <mutex>
#include <optional>

#include "container/gc/edits.hpp"
#include "fs/incarnation_check.hpp"

namespace railyard::fs {

/// Keeps clean-up off this process's objects that no tree has yet, or has any more. Thread-safe.
class Hold {
 public:
  static constexpr std::uint64_t nothing = ~0ULL;

  Hold(Store& store, Witness& witness, const Context& context)
      : witness_(witness), container_(store, context), id_(context.runtime.random_id()) {}

  /// Where the next object goes. It is held from now on.
  EditDestination destination();
  /// Holds an object that is stored already.
  void extend_to(std::uint64_t epoch);

  /// Counts the calls of destination().
  [[nodiscard]] std::uint64_t uses() const;
  /// Says which is the oldest epoch still needed, unless it has been used since uses() said so. To
  /// be called often: it also shows that the holder lives.
  void move_to(std::uint64_t epoch, std::uint64_t uses);

 private:
  void post(std::uint64_t epoch);
  void catch_up();

  Witness& witness_;
  mutable std::mutex mutex_;
  Container container_;
  std::string id_;
  std::optional<std::uint64_t> epoch_;
  std::optional<EditDestination> destination_;
  Instant posted_;
  std::uint64_t uses_ = 0;
};

}  // namespace railyard::fs
