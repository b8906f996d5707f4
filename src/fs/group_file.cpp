// How the ranks that share a file see each other's writes before a commit:
//
//   1. Each write gets a WriteStamp, and is staged.
//   2. Before a rank can tell another that it has written, it announces the writes: to all ranks in
//      announce(), or else in the GroupFolder. It does not wait for their upload.
//   3. A read first fetches the announced batches that it may touch, waiting for them if need be.
//   4. share() and commit() settle all overlaps through the group, and then join the mutations.
//
// An announcement in the folder is followed by an entry in the clock, a log. A rank that has
// received anything reads the clock before its next access. Its writes then get a greater stamp
// than all that it may have heard of, and its reads list the announcements if the clock has moved.
// Ranks that move the clock at once share one entry, so none waits for another.
//
// In an atomic file each write takes an entry of its own, which holds its announcement.

#include "fs/group_file.hpp"

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "cluster/rendezvous.hpp"
#include "fs/group_view.hpp"
#include "io/parallel.hpp"

namespace railyard::fs {
namespace {

using internal::Range;
using Lock = std::unique_lock<std::mutex>;

constexpr std::string_view entry_name = "an entry of a shared file's log";
// Announcements are filed in pages by the clock, so that a reader lists only the recent ones. Each
// is in the page of the entry that follows it, or in the one before.
constexpr std::uint64_t entries_per_page = 16;

void widen(std::optional<Announcement>& so_far, const Announcement& more) {
  if (!so_far) so_far = more;
  so_far->last_batch = std::max(so_far->last_batch, more.last_batch);
  so_far->extent = {std::min(so_far->extent.from, more.extent.from),
                    std::max(so_far->extent.to, more.extent.to)};
}

/// A number to which all ranks may add. Thread-safe.
class SharedCounter {
 public:
  SharedCounter(GroupFolder& folder, bool is_alone)
      : folder_(folder), is_alone_(is_alone), log_(folder, "pointer-0") {}

  std::uint64_t add(std::uint64_t count) {
    const Lock lock(mutex_);
    if (is_alone_) return std::exchange(value_, value_ + count);
    const auto read_newest = [&] {
      if (log_.known() > read_) value_ = decode<std::uint64_t>(log_.read(log_.known()), entry_name);
      read_ = log_.known();
    };
    if (count == 0) {
      log_.catch_up();
      read_newest();
      return value_;
    }
    log_.append([&] {
      read_newest();
      return encode(value_ + count);
    });
    read_ = log_.known();
    return std::exchange(value_, value_ + count);
  }

  std::uint64_t last_seen() {
    const Lock lock(mutex_);
    return value_;
  }

  /// Every rank must make the same calls of this, as each begins a new log.
  void set(std::uint64_t value) {
    const Lock lock(mutex_);
    log_ = {folder_, fmt::format("pointer-{}", ++logs_)};
    read_ = 0;
    value_ = value;
  }

 private:
  GroupFolder& folder_;
  const bool is_alone_;
  std::mutex mutex_;
  std::uint64_t logs_ = 0;
  GroupFolder::Log log_;
  std::uint64_t read_ = 0;  ///< The entry that `value_` is of.
  std::uint64_t value_ = 0;
};

class RankOfGroupFile final : public internal::GroupFile {
 public:
  RankOfGroupFile(FsSession& session, InodePtr inode, std::shared_ptr<Group> group,
                  internal::GroupFileOptions options)
      : session_(session),
        inode_(std::move(inode)),
        collectives_(std::move(group)),
        options_(std::move(options)),
        has_other_writers_(collectives_.size() > 1 && !session.is_read_only()),
        folder_(session.store(), session.context(), options_.id, collectives_.rank()),
        pointer_(folder_, collectives_.size() == 1),
        view_(session, inode_, folder_, collectives_.rank()) {}

  void write(Range extent, const std::function<void(const Put&)>& pieces) override {
    Lock ordering(order_mutex_);
    require_usable();
    // In an atomic file a batch holds one write, as a reader must not see a later one with it.
    if (is_atomic_) view_.await_idle();
    poison_on_failure([&] {
      const GroupView::Access access = view_.begin_access();
      const std::uint64_t batch = view_.open_batch();
      const Announcement own{collectives_.rank(), batch, batch, extent};
      const WriteStamp stamp{round_, tick_for(own), own.rank, batch};
      has_unsettled_writes_ = true;
      if (has_other_writers_) {
        widen(unannounced_, own);
        if (!is_atomic_) widen(unreleased_, own);
        has_news_ = true;
        has_unreleased_ = unreleased_.has_value();
        // The batch cannot close before this access ends.
        if (is_atomic_) publish(own);
      }
      if (!is_atomic_) ordering.unlock();
      pieces([&](std::uint64_t offset, std::string_view bytes) {
        view_.write(access, {offset, offset + bytes.size(), stamp}, bytes);
      });
    });
  }

  void read(Range extent, const std::function<void(const Get&)>& pieces) override {
    Lock ordering(order_mutex_);
    catch_up();
    view_.fetch(extent);
    const GroupView::Access access = view_.begin_access();
    const std::uint64_t announced_end = view_.announced_end();
    if (!is_atomic_) ordering.unlock();
    pieces([&](std::uint64_t offset, std::span<char> buffer) {
      Lock lock(mutex_);
      const auto ahead = pattern_.record_read(offset, buffer.size(), session_.max_ahead_bytes());
      lock.unlock();
      const std::size_t count = session_.read(inode_, offset, buffer, ahead);
      // Up to a write that has not been fetched, there is a hole.
      const std::size_t with_hole = std::clamp<std::uint64_t>(
          announced_end - std::min(announced_end, offset), count, buffer.size());
      std::ranges::fill(buffer.subspan(count, with_hole - count), '\0');
      return with_hole;
    });
  }

  std::uint64_t size() override {
    const Lock ordering(order_mutex_);
    catch_up();
    return std::max(session_.status(inode_).bytes, view_.announced_end());
  }

  void release() override {
    if (!has_unreleased_) return;
    const Lock ordering(order_mutex_);
    const std::optional<Announcement> own = std::exchange(unreleased_, std::nullopt);
    if (!own) return;
    const std::shared_ptr<void> at_the_end(nullptr, [&](void*) { has_unreleased_ = false; });
    poison_on_failure([&] {
      publish(*own);
      for (bool is_found = false; !is_found;) {
        const std::uint64_t page = clock_.known() / entries_per_page;
        folder_.put_announcement(period_, page, *own);
        // After a lost race, the next entry is later than the announcement, whoever appends it.
        if (!clock_.try_append("")) clock_.try_append("");
        is_found = clock_.known() / entries_per_page <= page + 1;
      }
    });
  }

  void acquire() override { is_clock_stale_ = true; }
  [[nodiscard]] bool has_news() const override { return has_news_; }

  std::uint64_t advance_pointer(std::uint64_t count) override { return pointer_.add(count); }
  std::uint64_t last_seen_pointer() override { return pointer_.last_seen(); }
  void set_pointer(std::uint64_t value) override { pointer_.set(value); }

  void begin_round() override {
    if (!has_other_writers_) return;
    // In an atomic file the clock alone orders the writes of a period.
    if (is_atomic_) return announce();
    const Lock ordering = options_.has_threads ? lock_on_all() : Lock(order_mutex_);
    ++round_;
    // Or another thread could write in this round, and then tell a rank that is still in the last.
    if (options_.has_threads) collectives_.allreduce_or(0);
  }

  void announce() override {
    if (!has_other_writers_ || collectives_.allreduce_or(has_news_ ? 1 : 0) == 0) return;
    const Lock ordering(order_mutex_);
    announce_to_all();
  }

  void share() override {
    if (!has_other_writers_ || collectives_.allreduce_or(has_unsettled_writes_ ? 1 : 0) == 0)
      return;
    const Lock ordering(order_mutex_);
    settle([&] { session_.share(collectives_); });
  }

  void set_atomic(bool is_atomic) override {
    const Lock ordering = lock_on_all();
    if (has_other_writers_) announce_to_all();
    is_atomic_ = is_atomic;
  }

  void resize(std::uint64_t bytes, bool only_grow) override {
    const Lock ordering = lock_on_all();
    settle([&] {
      session_.share(collectives_);
      collectives_.run_all([&] {
        session_.outside_changes(inode_, Instant::min());
        if (collectives_.is_leader() && (!only_grow || bytes > session_.status(inode_).bytes))
          session_.truncate(inode_, bytes);
      });
      session_.share(collectives_);
    });
  }

  void commit(bool is_last) override {
    const Lock ordering = lock_on_all();
    is_closed_ = is_last;
    if (!session_.is_read_only()) return settle([&] { session_.commit_all(collectives_); }, true);
    collectives_.run_all(
        [&] { session_.outside_changes(inode_, session_.context().runtime.now()); });
  }

  void close() override {
    view_.await_idle();
    if (collectives_.allreduce_or(folder_.is_used() ? 1 : 0) == 0) return;
    const Context& context = session_.context();
    collectives_.run_all([&] { best_effort(context, "tidy up", [&] { folder_.remove_own(); }); });
    if (collectives_.is_leader()) best_effort(context, "tidy up", [&] { folder_.remove_all(); });
  }

 private:
  enum class State : std::uint8_t { usable, settling, joining };

  // Another thread may have to send before some rank can make this call, and release() takes the
  // lock. So it is taken only once all ranks are here.
  Lock lock_on_all() {
    collectives_.allreduce_or(0);
    return Lock(order_mutex_);
  }

  void poison_on_failure(const std::function<void()>& step) {
    try {
      step();
    } catch (const std::exception& error) {
      const Lock lock(mutex_);
      if (failure_.empty()) failure_ = error.what();
      throw;
    }
  }

  // The caller of the functions below holds `order_mutex_`.

  void require_usable(bool to_commit = false) {
    const Lock lock(mutex_);
    if (!failure_.empty()) {
      fail(ErrorKind::failed,
           "/{} stays as of its last sync, as a write has failed ({}); open it again, and repeat "
           "what came after",
           inode_->path, failure_);
    }
    if (is_closed_ && !to_commit) refuse(EBADF, "use", inode_->path);
    if (state_ != State::usable && !to_commit)
      fail(ErrorKind::failed, "a collective call on /{} has failed; sync or close it",
           inode_->path);
  }

  void publish(const Announcement& own) {
    if (options_.is_read) view_.publish(own.last_batch);
  }

  void read_clock() {
    if (!is_clock_stale_.exchange(false) && !is_atomic_) return;
    try {
      clock_.catch_up();
    } catch (const Error&) {
      is_clock_stale_ = true;
      throw;
    }
  }

  std::uint64_t tick_for(const Announcement& own) {
    if (!has_other_writers_) return 0;
    if (!is_atomic_) {
      read_clock();
      return clock_.known() + 1;
    }
    clock_.append([&] { return encode(own); });
    return clock_.known();
  }

  void catch_up() {
    require_usable();
    if (!has_other_writers_) return;
    // The others' writes are shown through the file's entry in the tree, wherever that has moved.
    session_.outside_changes(inode_, Instant::min());
    if (inode_->is_missing) refuse(ESTALE, "read the removed file", inode_->path);
    read_clock();
    if (noted_through_ == clock_.known()) return;
    const std::size_t concurrency = session_.store().traits().concurrency;
    if (is_atomic_) {
      parallel_for(clock_.known() - noted_through_, concurrency, [&](std::size_t index) {
        view_.note(decode<Announcement>(clock_.read(noted_through_ + 1 + index), entry_name));
      });
    } else {
      const std::uint64_t first = std::max<std::uint64_t>(noted_through_ / entries_per_page, 1) - 1;
      parallel_for(
          clock_.known() / entries_per_page + 1 - first, concurrency, [&](std::size_t index) {
            for (const Announcement& each : folder_.list_announcements(period_, first + index))
              view_.note(each);
          });
    }
    noted_through_ = clock_.known();
  }

  // Call it before the last message of the collective call, as from then on other ranks may write
  // in the new period, and tell this rank's other threads.
  void begin_period() {
    ++round_;
    clock_ = {folder_, fmt::format("clock-{}", ++period_)};
    noted_through_ = 0;
    is_clock_stale_ = false;
    unannounced_ = unreleased_ = std::nullopt;
    has_news_ = false;
  }

  void announce_to_all() {
    const std::optional<Announcement> own = unannounced_;
    begin_period();
    auto gathered = collectives_.gather(own);
    const auto all =
        collectives_.broadcast<decltype(gathered)>([&] { return std::move(gathered); });
    has_unreleased_ = false;
    for (const auto& each : all) {
      if (each) view_.note(*each);
    }
    collectives_.run_all([&] {
      if (own) poison_on_failure([&] { publish(*own); });
    });
  }

  // After a failure the ranks no longer see each other's writes. A commit can still be tried again,
  // as long as nothing else comes before it.
  void settle(const std::function<void()>& join, bool to_commit = false) {
    collectives_.run_all([&] { require_usable(to_commit); });
    if (state_ == State::joining) {
      join();
    } else {
      state_ = State::settling;
      view_.settle(collectives_, [&] {
        state_ = State::joining;
        begin_period();
        join();
      });
    }
    state_ = State::usable;
    has_unreleased_ = has_unsettled_writes_ = false;
  }

  FsSession& session_;
  const InodePtr inode_;
  checkpoint::Collectives collectives_;
  const internal::GroupFileOptions options_;
  const bool has_other_writers_;
  GroupFolder folder_;
  SharedCounter pointer_;
  GroupView view_;

  std::atomic<bool> is_atomic_ = false;
  std::atomic<bool> is_clock_stale_ = false;
  std::atomic<bool> has_news_ = false;
  /// Stays set until the writes are announced, so that another thread's release() waits for that.
  std::atomic<bool> has_unreleased_ = false;
  std::atomic<bool> has_unsettled_writes_ = false;

  /// Taken before the view's locks, and held over store requests.
  std::mutex order_mutex_;
  std::uint64_t round_ = 0;
  /// Counts the times that all ranks have heard of all writes. Each period has a clock of its own.
  std::uint64_t period_ = 0;
  GroupFolder::Log clock_{folder_, "clock-0"};
  std::uint64_t noted_through_ = 0;          ///< The view has the announcements up to this entry.
  std::optional<Announcement> unannounced_;  ///< The writes of this period.
  std::optional<Announcement> unreleased_;   ///< Those of them that the folder does not tell of.
  State state_ = State::usable;
  bool is_closed_ = false;

  std::mutex mutex_;  ///< Guards the rest. Taken last.
  std::string failure_;
  ReadPattern pattern_;
};

}  // namespace

std::unique_ptr<internal::GroupFile> open_in_group(FsSession& session, InodePtr inode,
                                                   std::shared_ptr<Group> group,
                                                   internal::GroupFileOptions options) {
  return std::make_unique<RankOfGroupFile>(session, std::move(inode), std::move(group),
                                           std::move(options));
}

}  // namespace railyard::fs
