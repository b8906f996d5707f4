#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <vector>

#include "base/runtime.hpp"
#include "net/path_set.hpp"

namespace railyard {

/// Looks up the host names of a PathSet again, and moves its endpoints to the addresses that their
/// names have now. Endpoints and paths keep their numbers and names, so that all which is known
/// about them by number stays valid.
class AddressRefresher {
 public:
  /// Returns the paths to a peer, as look_up_paths() does, or throws Error.
  using LookUp = std::function<PathSet(const Peer&)>;

  /// A name is looked up this often, and much sooner while one of its endpoints is sick.
  static constexpr Duration interval = std::chrono::minutes(5);

  AddressRefresher(const PathSet& path_set, LookUp look_up, const Runtime& runtime);

  /// False if all endpoints are numeric, or behind a proxy.
  [[nodiscard]] bool has_names() const { return !names_.empty(); }
  /// The paths with their present addresses. Thread-safe.
  [[nodiscard]] std::shared_ptr<const PathSet> current() const;

  /// Looks up the names that are due, which may take long. `sick` has a flag for each endpoint. A
  /// name that does not resolve keeps its addresses. One thread at a time may call this.
  void refresh(const std::vector<bool>& sick, const std::stop_token& stop);

 private:
  struct Name {
    Peer peer;
    std::vector<std::size_t> endpoints;
    Instant looked_up;
    Duration pause_while_sick;
  };

  void move_endpoints(const Name& name, const PathSet& found, const std::vector<bool>& sick);

  LookUp look_up_;
  const Runtime& runtime_;
  std::vector<Name> names_;
  mutable std::mutex mutex_;
  std::shared_ptr<const PathSet> current_;
};

}  // namespace railyard
