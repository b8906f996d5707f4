#pragma once

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <set>

#include "data/read_ahead.hpp"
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
    bool is_range = false;  ///< It is only a part of its object.
  };

  virtual ~Origin() = default;

  /// Returns the size and extents of the object at `index`. Given `place`, it may read the object
  /// too, if that saves a request, and then sets `was_read`.
  virtual Located locate(std::size_t index, std::uint64_t likely_bytes,
                         const SmallReads::Placer& place) = 0;
  /// The stores that the extents refer to. Valid only after a locate() has succeeded.
  virtual const Sources& sources() = 0;
};

/// The ordered consumer of a ReadAhead, for a Prefetcher or a streamed file. It chooses the oldest
/// work that its share of the memory budget allows: first pieces of objects whose size is known,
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
  struct Object {
    std::size_t index = 0;
    Instant begun;
    Instant arrived;  ///< When its latest piece did.
    Origin::Located located;
    std::uint64_t piece_bytes = 0;
    std::shared_ptr<char> memory;              ///< Null if each piece has its own memory.
    std::list<std::shared_ptr<Piece>> pieces;  ///< Begun, and not yet handed over.
    std::uint64_t begun_bytes = 0;
    std::uint64_t held_bytes = 0;
    /// The RangeCrcs of each piece, if only the whole can be checked.
    std::vector<std::vector<std::uint64_t>> checksums;
    std::atomic<std::size_t> summed_pieces = 0;
    unsigned pending = 0;  ///< Pieces queued or running.
    std::exception_ptr failure;
  };

  [[nodiscard]] bool has_room(std::uint64_t bytes) const;
  void set_held_bytes(Object& object, std::uint64_t bytes);
  std::shared_ptr<Piece> open_next();
  std::shared_ptr<Piece> cut_piece(Object& object);
  std::shared_ptr<Piece> new_piece(Object& object, std::function<void(Piece&)> work);
  void on_opened(Object& object);
  void fetch(Object& object, Piece& piece);
  [[nodiscard]] bool is_ready() const;
  bool ask();

  Origin& origin_;
  const Setup setup_;
  Context& context_;

  std::deque<Object> objects_;
  std::map<std::size_t, Object*> unfinished_;  ///< Objects with pieces not yet begun, by index.
  std::set<std::size_t> unsized_;              ///< Objects whose first request is in flight.
  std::size_t next_index_ = setup_.first;
  BufferPool::Share share_{context_.buffers, setup_.budget_bytes};
  std::uint64_t opening_bytes_ = 0;  ///< Held for objects whose size is not known yet.
  std::uint64_t last_size_ = mib / 2;
  bool asked_ = false;  ///< The caller is waiting for the first object.
  ReadAhead ahead_{setup_.concurrency, context_, [this] {
                     return unfinished_.empty() ? open_next()
                                                : cut_piece(*unfinished_.begin()->second);
                   }};
};

}  // namespace railyard
