#pragma once

#include <shared_mutex>

#include "fs/fs_session.hpp"
#include "fs/group_folder.hpp"

namespace railyard::fs {

/// What one rank of a group sees of their file: its own writes, and those of the other ranks'
/// batches that it has fetched, each byte from the write that wins. It puts its own batches in the
/// store in the background, one at a time, so all that is written meanwhile joins the next.
/// Thread-safe.
class GroupView {
 public:
  /// Held during an access, so that no batch takes a part of one.
  using Access = std::shared_lock<std::shared_mutex>;

  GroupView(FsSession& session, InodePtr inode, GroupFolder& folder, std::uint32_t rank)
      : session_(session), inode_(std::move(inode)), folder_(folder), rank_(rank) {}

  [[nodiscard]] Access begin_access() { return Access(accessing_); }
  /// The number of the batch that writes now join. It stays the same during an access.
  [[nodiscard]] std::uint64_t open_batch();
  void write(const Access& access, const StampedRange& range, std::string_view bytes);

  /// Has this rank's batches up to this one put in the store soon.
  void publish(std::uint64_t batch);
  /// Waits until they are there, or have failed.
  void await_idle();
  void note(const Announcement& announcement);
  /// The end of the farthest write that has been announced.
  [[nodiscard]] std::uint64_t announced_end();
  /// Brings in all announced writes to this range. Call it outside an access.
  void fetch(internal::Range range);

  /// Collective. Leaves in each rank's session just those of its own writes that win, so that the
  /// ranks' mutations can be joined in any order, and calls `join`. Keeps accesses out meanwhile.
  void settle(checkpoint::Collectives& collectives, const std::function<void()>& join);

 private:
  using Lock = std::unique_lock<std::mutex>;
  using BatchId = std::pair<std::uint32_t, std::uint64_t>;

  /// `alone` holds `accessing_`, and is unlocked during the upload if `lets_others_in`.
  WriteBatch close_batch(std::unique_lock<std::shared_mutex>& alone, bool lets_others_in);
  void publish_next();
  void await_publishing();

  FsSession& session_;
  const InodePtr inode_;
  GroupFolder& folder_;
  const std::uint32_t rank_;
  std::shared_mutex accessing_;

  std::mutex mutex_;  ///< Taken after `accessing_`, and never held over a store request.
  std::uint64_t open_batch_ = 1;
  WriteOrder open_ranges_;
  std::uint64_t requested_batch_ = 0;
  std::shared_future<void> published_;  ///< Ready once the requested batch is in the store.
  std::exception_ptr failure_;
  // The fields below are about the time since settle().
  WriteOrder shown_;
  WriteOrder own_ranges_;
  std::vector<Mutation> own_writes_;
  std::map<BatchId, internal::Range> announced_;
  std::set<BatchId> fetched_;
  std::uint64_t announced_end_ = 0;

  TaskGroup publisher_;
};

}  // namespace railyard::fs
