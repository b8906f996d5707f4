#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "front/axl/transfer.hpp"

namespace railyard::axl {

/// What lasts from the first AXL_Init to the last AXL_Finalize: the settings and the ids.
/// Thread-safe.
class Library {
 public:
  using Transfers = std::map<int, std::shared_ptr<Transfer>>;

  /// The process's instance. A forked child gets its own, which starts closed.
  static Library& current();

  void open();
  void close();

  /// These three throw if the library is closed.
  [[nodiscard]] Setup setup() const;
  [[nodiscard]] Transfers transfers() const;
  [[nodiscard]] std::shared_ptr<Transfer> find(int id) const;

  int add(std::shared_ptr<Transfer> transfer);
  void forget(int id);

 private:
  void require_open() const;

  mutable std::mutex mutex_;
  int opened_ = 0;
  int next_id_ = 0;
  std::optional<Setup> setup_;
  Transfers transfers_;
};

}  // namespace railyard::axl
