#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/client.hpp"

namespace railyard {

struct PrefetchOptions {
  /// The location is a container, and the names are its files. Otherwise they are plain files or
  /// objects below it.
  bool container = false;
  std::string version;  ///< Implies `container`. If empty, the newest tree when reading begins.
  /// A large object comes in several pieces, so that not even the one that is being waited for
  /// takes memory beyond the budget.
  bool in_pieces = false;

  struct Range {
    std::uint64_t offset = 0;
    std::uint64_t bytes = UINT64_MAX;  ///< Fewer come if the object ends first.
  };
  /// Empty, or one for each name. Each range then stands for its object, in Fetched too.
  std::vector<Range> ranges;
};

/// One object or, if pieces were asked for, the next piece of one.
struct Fetched {
  std::size_t index = 0;  ///< The object's position in the list of names.
  std::uint64_t offset = 0;
  std::uint64_t object_bytes = 0;
  /// The buffer with the bytes. It is the caller's now, and no longer counts against the budget.
  std::shared_ptr<char> memory;
  std::size_t size = 0;
  /// From the object's first request until these bytes had arrived and been checked, without the
  /// time that a large one waited for its turn.
  std::chrono::nanoseconds latency{0};

  [[nodiscard]] std::span<char> bytes() const { return {memory.get(), size}; }
  [[nodiscard]] bool is_last() const { return offset + size == object_bytes; }
};

/// Yields the bytes of named objects in order, and fetches ahead over all paths. It lists nothing.
///
/// What it has fetched, and nobody has asked for yet, counts against the process's memory budget.
/// It takes at most three quarters of what other readers have left, so it never stops a checkpoint.
///
/// Thread-safe. In a forked child it goes on from the first object that had not been handed over in
/// full, on connections of its own.
class RAILYARD_API Prefetcher {
 public:
  /// Begins to fetch. Throws only for a bad setting, location or name.
  Prefetcher(std::string_view location, std::vector<std::string> names,
             const PrefetchOptions& options = {}, Settings settings = {},
             Client::NoticeHandler on_notice = {});
  Prefetcher(Prefetcher&&) noexcept;
  Prefetcher& operator=(Prefetcher&&) noexcept;
  ~Prefetcher();

  /// Returns the next object or piece, or nullopt after the last. An object that cannot be read
  /// throws Error in its turn, and the call after that goes on with the next name.
  std::optional<Fetched> next();
  /// Waits for at most `longest`. Returns whether next() would now return, or throw, at once.
  bool wait_for(std::chrono::nanoseconds longest);

  /// From now on next() throws ErrorKind::cancelled. Not for use in a signal handler.
  void cancel();

  /// `moved_bytes` have arrived; `files` and `bytes` are of the objects whose size is known so far.
  [[nodiscard]] Progress progress() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace railyard
