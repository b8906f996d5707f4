#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <list>
#include <map>
#include <set>

#include "data/segment.hpp"
#include "io/context.hpp"
#include "io/task_group.hpp"
#include "railyard/prefetch.hpp"
#include "store/small_reads.hpp"

namespace railyard {

/// Finds where each object of a list of names is stored. Thread-safe.
class Origin {
 public:
  struct Located {
    std::uint64_t size = 0;
    std::vector<Extent> extents;
    bool was_read = false;
  };

  virtual ~Origin() = default;

  /// Returns the size and extents of the object at `index`. Given `place`, it may read the object
  /// too, if that saves a request, and then sets `was_read`.
  virtual Located locate(std::size_t index, std::uint64_t likely_bytes,
                         const SmallReads::Placer& place) = 0;
  /// The stores that the extents refer to. Valid only after a locate() has succeeded.
  virtual const Sources& sources() = 0;
};

/// Ordered read-ahead within a share of the memory budget, for a Prefetcher or a streamed file.
/// Tasks take the oldest work that the share allows: first pieces of objects whose size is known,
/// and then the next name.
class Prefetch {
 public:
  struct Setup {
    std::size_t first = 0;
    std::size_t end = 0;
    std::uint64_t budget_bytes = 0;
    std::size_t concurrency = 1;
    bool in_pieces = false;
    std::uint64_t max_piece_bytes = std::clamp(budget_bytes / 8 / mib * mib, mib, 10 * mib);
    /// Set if the caller frees each piece before this object is destroyed, so that buffers can be
    /// reused.
    bool lends_pieces = false;
  };

  /// Before this is destroyed, stop the context or read to the end.
  Prefetch(Origin& origin, const Setup& setup, Context& context);

  bool wait_for(Duration longest);
  /// Waits for the next object or piece, and returns nothing at the end of the list. Sets
  /// `finished` to the number of names that have been returned in full, or have failed.
  std::optional<Fetched> next(std::atomic<std::size_t>& finished);

 private:
  struct Piece {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    std::shared_ptr<char> memory;
    std::optional<Instant> arrived;
  };

  struct Object {
    std::size_t index = 0;
    Instant begun;
    Instant located_at;
    Origin::Located located;
    std::uint64_t piece_bytes = 0;
    std::shared_ptr<char> memory;  ///< Null if each piece has its own memory.
    std::list<Piece> pieces;       ///< Begun, and not yet handed over.
    std::uint64_t begun_bytes = 0;
    std::uint64_t arrived_bytes = 0;
    std::uint64_t held_bytes = 0;
    std::vector<std::uint32_t> checksums;  ///< Of the pieces, if only the whole can be checked.
    unsigned workers = 0;
    std::optional<Instant> completed;
    std::exception_ptr failure;
  };

  using Lock = std::unique_lock<std::mutex>;

  void work();
  void step(Lock& lock);
  [[nodiscard]] std::shared_ptr<char> allocate(std::uint64_t bytes) const;
  [[nodiscard]] bool may_continue() const;
  [[nodiscard]] bool may_open() const;
  [[nodiscard]] bool has_room(std::uint64_t bytes) const;
  [[nodiscard]] std::uint64_t opening_bytes() const;
  void open_next(Lock& lock);
  void divide(Object& object);
  void fetch_piece(Lock& lock);
  void verify_checksums(Object& object);
  void attempt(Lock& lock, Object& object, const std::function<void()>& step);
  void set_held_bytes(Object& object, std::uint64_t bytes);
  void offer_work();
  bool request_next();
  [[nodiscard]] bool is_ready() const;

  Origin& origin_;
  const Setup setup_;
  Context& context_;

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Object> objects_;
  std::map<std::size_t, Object*> unfinished_;  ///< Objects with pieces not yet begun, by index.
  std::set<std::size_t> unsized_;              ///< Objects whose first request is in flight.
  std::size_t next_index_;
  BufferPool::Share share_;
  std::uint64_t opening_bytes_ = 0;  ///< Held for objects whose size is not known yet.
  std::uint64_t last_size_;
  bool asked_ = false;  ///< The caller is waiting for the first object.
  bool stopped_ = false;
  std::stop_callback<std::function<void()>> on_stop_;
  std::size_t running_ = 0;
  bool is_one_starting_ = false;
  TaskGroup tasks_{setup_.concurrency};
};

}  // namespace railyard
