#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "railyard/export.hpp"

namespace railyard {

/// The bytes that one rail or endpoint has carried, duplicates included.
struct Share {
  std::string name;
  std::uint64_t bytes = 0;
};

struct Progress {
  bool planned = false;  ///< Until it is set, the totals are still growing.
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t moved_bytes = 0;    ///< Sent, or checked, by this call.
  std::uint64_t skipped_bytes = 0;  ///< Found at the destination already.
  std::vector<Share> rails;         ///< Empty if no S3 store takes part.
  std::vector<Share> endpoints;
};

/// Watches and cancels one call from other threads. Copies refer to the same call.
class RAILYARD_API Monitor {
 public:
  struct State;

  Monitor();

  [[nodiscard]] Progress progress() const;

  /// Makes the call throw ErrorKind::cancelled soon. Not for use in a signal handler.
  void cancel() const;

 private:
  friend class Call;
  friend class Client;
  std::shared_ptr<State> state_;
};

}  // namespace railyard
