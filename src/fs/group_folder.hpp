#pragma once

#include <mutex>

#include "fs/internal.hpp"
#include "fs/mutation.hpp"
#include "fs/write_order.hpp"
#include "store/store.hpp"

namespace railyard::fs {

/// Some of one rank's writes, which are uploaded.
struct WriteBatch {
  std::vector<StampedRange> ranges;
  std::vector<Mutation> writes;
  std::string failure;  ///< Set instead if they could not be uploaded.

  static void fields(auto& self, auto& codec) { codec(self.ranges, self.writes, self.failure); }
};

/// Says that a rank has written within `extent`, and in which of its batches. Those may not be in
/// the store yet.
struct Announcement {
  std::uint32_t rank = 0;
  std::uint64_t first_batch = 0;
  std::uint64_t last_batch = 0;
  internal::Range extent;

  static void fields(auto& self, auto& codec) {
    codec(self.rank, self.first_batch, self.last_batch, self.extent);
  }
};

/// One rank's use of the folder in the store through which the ranks that share a file tell each
/// other what their own messages cannot. Nothing in it outlasts the job. Thread-safe.
class GroupFolder {
 public:
  /// Entries that are numbered from 1 with no gap. Any rank may append. Not thread-safe.
  class Log {
   public:
    Log(GroupFolder& folder, std::string_view name);

    /// The number of the last entry that this rank knows of, or 0.
    [[nodiscard]] std::uint64_t known() const { return known_; }
    /// Finds the last entry, in O(log n) requests for n new ones.
    void catch_up();
    [[nodiscard]] std::string read(std::uint64_t number) const;
    /// Appends after known(), or returns false and catches up if another rank has done so first.
    bool try_append(std::string_view bytes);
    /// Appends what `make` returns, which is called again after each lost race.
    void append(const std::function<std::string()>& make);

   private:
    [[nodiscard]] std::string key_of(std::uint64_t number) const;

    GroupFolder* folder_;
    std::string path_;
    std::uint64_t known_ = 0;
  };

  GroupFolder(Store& store, const Context& context, std::string_view id, std::uint32_t rank);

  void put_batch(std::uint64_t number, const WriteBatch& batch);
  /// Waits until the rank has put that batch. Throws if it has failed to upload it.
  WriteBatch await_batch(std::uint32_t rank, std::uint64_t number);

  /// Each `page` of a `period` is listed by itself.
  void put_announcement(std::uint64_t period, std::uint64_t page, const Announcement& announcement);
  std::vector<Announcement> list_announcements(std::uint64_t period, std::uint64_t page);

  /// Whether this rank has written anything here.
  [[nodiscard]] bool is_used();
  /// Removes this rank's batches. No rank may use the folder any more.
  void remove_own();
  void remove_all();

 private:
  [[nodiscard]] std::string folder_of(std::uint32_t rank) const;
  void keep_alive();

  Store& store_;
  const Context& context_;
  const std::string path_;
  const std::uint32_t rank_;
  std::mutex mutex_;
  std::unique_ptr<Runtime::Task> heartbeat_;
};

}  // namespace railyard::fs
