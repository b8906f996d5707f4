#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "cluster/rendezvous.hpp"

namespace railyard {

/// Who is doing which task of a launch. A claim only saves work: it is never released, and whoever
/// finds its holder dead, hung or slow claims the task again under the next number. Thread-safe.
class Claims {
 public:
  /// While one is held, this worker's heart beats for others to see.
  using Claim = std::shared_ptr<const void>;

  /// In the id of a worker that is held to a bandwidth. Those that are not do not wait for it.
  static constexpr std::uint32_t leisurely = 1U << 31;

  Claims(Store& store, std::string folder, std::uint32_t rank, const Context& context)
      : store_(store), folder_(std::move(folder)), rank_(rank), context_(context) {}

  /// Null if another worker has the task. With `patience`, a live holder keeps it only that long.
  Claim take(const std::string& task, std::optional<Duration> patience = std::nullopt);

  [[nodiscard]] bool holds_any() const { return token_.use_count() > 1; }
  void beat();

  /// Whether this worker has seen that one dead, or hung, for so long.
  bool is_lost(std::uint32_t rank, Duration wait);

 private:
  struct Watched {
    std::uint32_t generation = 0;
    std::optional<std::uint32_t> holder;
    Instant since;
  };
  struct Heart {
    std::optional<std::string> beat;
    Instant changed;
    Instant advanced;  ///< When a beat last told of more work done.
    Instant read;
  };

  std::uint32_t holder_of(const std::string& task, std::uint32_t generation);
  Heart listen_to(std::uint32_t rank);

  Store& store_;
  std::string folder_;
  std::uint32_t rank_;
  const Context& context_;
  const Claim token_ = std::make_shared<char>();
  std::atomic<std::uint64_t> beats_ = 0;
  std::mutex mutex_;
  std::map<std::string, Watched> watched_;
  std::map<std::uint32_t, Heart> hearts_;
};

/// Where a worker's beats are noted.
std::string heart_key(const std::string& launch_folder, std::uint32_t rank);

}  // namespace railyard
