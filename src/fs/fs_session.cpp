// To commit:
//
//   1. Upload the files' staged writes, and queue mutations for them.
//   2. Apply all queued mutations to the newest tree, write the changed shards, and append a
//      record. Threads that ask for a commit meanwhile wait, and the first of them commits for all.
//      If another node appends first, wait in the CommitQueue, and repeat this step.
//   3. Drop the committed mutations. The rest are applied to the new tree when it is next read.

#include "fs/fs_session.hpp"

#include <algorithm>
#include <cerrno>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/commit_queue.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/collector.hpp"
#include "container/live_tree.hpp"
#include "container/ops/opened_container.hpp"
#include "fs/object_modes.hpp"
#include "fs/unpack.hpp"

namespace railyard::fs {
namespace {

constexpr std::uint64_t commits_between_queue_checks = 8;

bool has_arrived(Container& container, const AppendId& attempt) {
  try {
    if (!container.log().has_succeeded(attempt)) return false;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::outcome_unknown) throw;
    fail(error.kind(),
         "cannot tell whether a commit arrived, as {}; connect anew, and check the last changes",
         error.what());
  }
  container.sync_head();
  return true;
}

std::set<std::string> keys_of_objects(const std::vector<Mutation>& mutations) {
  std::set<std::string> keys;
  for (const Mutation& mutation : mutations) {
    if (!mutation.extents.empty()) keys.insert(mutation.extents.front().key);
  }
  return keys;
}

std::uint64_t digest_at(TreeOverlay& tree, const std::string& path) {
  const auto file = tree.find(path, true);
  return file ? hash128(encode(file->id) + encode(revision_of(*file))).low | 1 : 0;
}

[[noreturn]] void fail_changed_by_other(const std::string& location) {
  throw FileError(
      ErrorKind::conflict,
      printable(location + ": another process has changed, made, moved or removed it; open it "
                           "again, and let one process write it at a time"),
      ESTALE);
}

[[noreturn]] void fail_conflict(const std::string& container) {
  throw FileError(
      ErrorKind::conflict,
      printable(container + ": nothing is committed, as another process has made, moved "
                            "or removed one of the files; make the changes again"),
      ESTALE);
}

}  // namespace

FsSession::FsSession(Store& store, const FileSystemOptions& options, std::uint64_t budget_bytes,
                     Context& context, const std::function<void()>& before_creating)
    : store_(store),
      options_(options),
      context_(context),
      id_sequence_(context.runtime.random() | FileId::edit_bit),
      staging_(options.staging),
      blocks_(store, budget_bytes, context),
      gc_pin_(store, context),
      quota_(store, context, [this] { return uncommitted_bytes(); }),
      uncontended_commits_(commits_between_queue_checks + 1),
      container_(store, context),
      refreshed_(context.runtime.now()),
      uploader_(store, gc_pin_, !options.read_only && has_object_modes(store), context),
      locks_(store, context, options.lock_timeout, options.read_only, connection_for_locks()) {
  if (!container_.open()) {
    if (!options.create || options.read_only) fail_no_container(store.url(""));
    if (before_creating) before_creating();
    container_.open_or_create();
  }
  gc_pin_.follow(adopted_ = container_);
  quota_.set_class(container_.property(object_class_property));
  tree_ = options.version.empty() ? container_.state().newest.value_or(VersionRecord{}).tree
                                  : container_.require(options.version).tree;
  if (context.log.is_on())
    traffic_logger_ =
        context.runtime.start([this](const std::stop_token& stop) { log_traffic(stop); });
}

FsSession::~FsSession() {
  flusher_.reset();
  try {
    if (options_.commits == CommitPolicy::write_back || has_dropped_files()) {
      upload_and_queue(all_inodes(true), true);
      commit();
      report_fence();
    }
  } catch (const std::exception& error) {
    context_.notify(
        fmt::format("files that were closed have not been committed: {}", error.what()));
  }
  best_effort(context_, "release locks", [&] { locks_.close(); });
  best_effort(context_, "tidy up", [&] {
    if (has_uncommitted_uploads() && container_.open()) record_abandoned_uploads(container_);
    gc_pin_.release();
    if (mutations_committed_ == 0 || !container_.open()) return;
    refuse_if_destroyed(container_);
    container_.log().update_hint();
    collect_if_due();
  });
}

bool FsSession::has_uncommitted_uploads() {
  return fences_ > 0 || discarded_files_ > 0 || !objects_of(mutations_).epochs.empty() ||
         std::ranges::any_of(all_inodes(), [](const InodePtr& inode) {
           return !inode->data.uploads().empty() || !inode->data.epochs(false).empty();
         });
}

// A File that was destroyed without close() counts as closed, unless an exception has cut its
// writing short.
bool FsSession::has_dropped_files() {
  return options_.commits == CommitPolicy::on_close && std::uncaught_exceptions() == 0 &&
         std::ranges::any_of(all_inodes(true),
                             [](const InodePtr& inode) { return inode->flushes == 0; });
}

void FsSession::require_writable(std::string_view action, std::string_view path) const {
  if (options_.read_only) refuse(EROFS, action, path);
}

void FsSession::refresh(Instant since) {
  if (!options_.version.empty() || refreshed_.load() > since) return;
  // A commit shows that no other record has come, with no request of its own.
  group_commit_.await_if_busy([&] { return refreshed_.load() > since; });
  if (refreshed_.load() > since) return;
  const std::lock_guard refreshing(refresh_mutex_);
  if (refreshed_.load() > since) return;
  if (failed_refresh_ > since) std::rethrow_exception(refresh_failure_);
  const Instant asked = context_.runtime.now();
  // A copy is read, so that commits go on meanwhile.
  Container known = adopted();
  try {
    known.open();
  } catch (const Error&) {
    failed_refresh_ = asked;
    refresh_failure_ = std::current_exception();
    throw;
  }
  // If every open waited for the commit under way, no closes would gather for the next.
  Lock log(log_mutex_, std::try_to_lock);
  if (!log && (known.is_gone() || known.state().number > adopted_number_)) log.lock();
  if (log) {
    if (known.is_gone() || known.state().number >= container_.state().number)
      container_ = std::move(known);
    adopt_log();
  }
  refreshed_ = std::max(refreshed_.load(), asked);
}

void FsSession::refresh_cache(Instant since) {
  if (!options_.version.empty() || std::max(refreshed_.load(), peeked_.load()) > since) return;
  const Instant asked = context_.runtime.now();
  if (!adopted().log().seems_current()) return refresh(asked);
  peeked_ = asked;
}

Container FsSession::adopted() {
  const std::lock_guard lock(mutex_);
  return adopted_;
}

void FsSession::catch_up_with_log() {
  container_.open();
  adopt_log();
}

void FsSession::adopt_log() {
  const std::uint64_t number = container_.state().number;
  if (container_.is_gone()) {
    refreshed_ = peeked_ = Instant::min();
    if (locks_.observe({}, number)) fence();
    refuse_if_destroyed(container_);
  }
  resolve_attempts();
  // Before the tree, so that no open file shows what was written under a lock that it has lost.
  if (locks_.observe(container_.state().locks, number)) fence();
  adopt_commit({});
  adopted_number_ = number;
}

FileId FsSession::resolve_alias(FileId id) const {
  const auto alias = aliases_.find(id);
  return alias == aliases_.end() ? id : alias->second;
}

void FsSession::adopt_commit(const CommitAttempt& attempt) {
  const std::size_t mutations = attempt.mutations;
  const Conflicts& conflicts = attempt.conflicts;
  if (guard_ && attempt.guarded_digest) guard_->digest = *attempt.guarded_digest;
  const std::lock_guard lock(mutex_);
  if (mutations == 0 && container_.state().number == adopted_.state().number &&
      !adopted_.log().is_stale())
    return;
  const TreeRef tree = container_.state().newest.value_or(VersionRecord{}).tree;
  gc_pin_.follow(adopted_ = container_);
  if (mutations == 0 && tree == tree_) return;
  tree_ = tree;
  overlay_.reset();
  // A tree that is just the overlay, committed, has the same folders.
  if (mutations == 0 || !conflicts.refused.empty() ||
      container_.log().last_attempt().number != container_.state().number)
    std::erase_if(subfolders_, [](const auto& count) { return count.second.has_value(); });
  ++generation_;
  for (const Mutation& mutation : std::span(mutations_).first(mutations)) {
    const auto orphan = tentative_orphans_.extract(mutation.ticket);
    if (orphan && std::ranges::count(conflicts.refused, mutation.ticket) > 0)
      unorphan(orphan.mapped());
  }
  mutations_.erase(mutations_.begin(), mutations_.begin() + static_cast<std::ptrdiff_t>(mutations));
  mutations_committed_ += mutations;
  shared_mutations_ -= std::min(shared_mutations_, mutations);
  for (const auto& [id, first] : conflicts.merged) aliases_.emplace(id, first);
  for (const std::uint64_t ticket : conflicts.refused) {
    if (outcomes_.contains(ticket)) outcomes_[ticket] = Outcome::refused;
  }

  brought_back_.insert(conflicts.brought_back.begin(), conflicts.brought_back.end());

  std::map<FileId, int> codes;
  for (const FileId id : conflicts.displaced) codes[id] = unreported_[id] = EEXIST;
  for (const FileId id : conflicts.gone) codes[id] = unreported_[id] = ESTALE;
  if (codes.empty()) return;
  for (const auto& [path, inode] : inodes_) {
    const std::lock_guard own(inode->mutex);
    const auto code = codes.find(resolve_alias(inode->data.id()));
    if (code != codes.end()) inode->conflict = code->second;
  }
}

TreeOverlay& FsSession::overlay() {
  if (overlay_) return *overlay_;
  TreeOverlay fresh(store_, tree_, shards_, aliases_);
  for (const Mutation& mutation : mutations_) fresh.apply(mutation);
  return overlay_.emplace(std::move(fresh));
}

void FsSession::with_overlay(const std::function<void()>& step) {
  for (;;) {
    const Instant began = context_.runtime.now();
    Lock lock(mutex_);
    const TreeRef tree = tree_;
    try {
      return step();
    } catch (const FileError&) {
      throw;
    } catch (const Error& error) {
      overlay_.reset();
      if (error.kind() != ErrorKind::damaged) throw;
      lock.unlock();
      refresh(began);
      lock.lock();
      if (tree_ == tree) throw;
    }
  }
}

void FsSession::add(Mutation mutation) {
  if (mutation.time_ns == 0) mutation.time_ns = now_ns();
  overlay().apply(mutation);
  if (mutation.ticket != 0) outcomes_[mutation.ticket] = Outcome::accepted;
  if (mutation.type == FileType::folder) subfolders_.clear();
  mutations_.push_back(std::move(mutation));
  start_flusher();
}

// A call that waits tries the tree in hand first, since its commit shows whether that was the
// newest.
void FsSession::change_path(const PathChange& change) {
  const Instant began = context_.runtime.now();
  if (!change.waits) refresh(began - change.max_age);
  for (bool is_fresh = !change.waits && change.max_age == 0s;; is_fresh = true) {
    const std::uint64_t ticket = change.waits ? context_.runtime.random() | 1 : 0;
    const std::shared_ptr<void> at_the_end(nullptr, [&](void*) {
      const std::lock_guard lock(mutex_);
      outcomes_.erase(ticket);
    });
    const auto outcome = [&] {
      const std::lock_guard lock(mutex_);
      const auto found = outcomes_.find(ticket);
      return found != outcomes_.end() ? std::optional(found->second) : std::nullopt;
    };
    try {
      with_overlay([&] { change.step(ticket); });
    } catch (const FileError&) {
      if (is_fresh) throw;
      refresh(began);
      continue;
    }
    if (!change.waits || (!outcome() && is_fresh)) return;
    if (outcome()) commit();
    if (outcome() == Outcome::accepted) return;
    if (outcome() == Outcome::fenced) fail_fenced();
    change.undo();
    refresh(began);
  }
}

// Finds out which attempts reached the log. Committed mutations must not be applied again, as a
// rename is not idempotent.
void FsSession::resolve_attempts() {
  while (!unresolved_.empty() && unresolved_.front().id.number <= container_.state().number) {
    const CommitAttempt& attempt = unresolved_.front();
    if (attempt.has_succeeded || has_arrived(container_, attempt.id)) adopt_commit(attempt);
    unresolved_.erase(unresolved_.begin());
  }
}

// Tries for the very next record number only, so at most one of the unresolved attempts succeeds.
bool FsSession::publish(const std::vector<Mutation>& mutations, CommitAttempt& attempt) {
  Lock lock(mutex_);
  const TreeOverlay::Aliases aliases = aliases_;
  lock.unlock();
  NewObjects objects = objects_of(mutations);
  const std::uint64_t discarded = discarded_files_;
  const auto make_tree = [&](VersionRecord& version, TreeWriter& shards) {
    TreeOverlay fresh(store_, version.tree, shards_, aliases);
    if (guard_ && digest_at(fresh, guard_->path) != guard_->digest)
      fail_changed_by_other(store_.url(guard_->path));
    // Only once, since what was displaced lacks the writes that came after.
    fresh.find_displaced = [&](const std::string& path, FileId id) {
      return brought_back_.contains(id) ? std::nullopt : find_displaced(container_, path, id);
    };
    for (const Mutation& mutation : mutations) fresh.apply(mutation);
    if (refuses_conflicts_ && !fresh.conflicts().notices.empty()) fail_conflict(store_.url(""));
    const auto copies = copy_out_of_packs(store_, fresh, mutations, staging_, uploader_);
    for (const Mutation& copy : copies) {
      fresh.apply(copy);
      objects.add(copy.extents.front(), copy.written_bytes());
    }
    set_object_modes(store_, fresh, mutations, context_);
    if (!copies.empty()) set_object_modes(store_, fresh, copies, context_);
    attempt = {{}, mutations.size(), fresh.conflicts()};
    if (guard_) attempt.guarded_digest = digest_at(fresh, guard_->path);
    // A file that is removed while it is open may have uploads that no commit knows of.
    return fresh.write(shards, version, keys_of_objects(mutations)) + discarded +
           std::exchange(uncommitted_copies_, uncommitted_copies_ + copies.size()) +
           std::min<std::uint64_t>(
               std::ranges::count(mutations, Mutation::Kind::remove, &Mutation::kind), 1);
  };
  const AppendId before = container_.log().last_attempt();
  try {
    if (!try_to_commit_edits(container_, objects, make_tree)) {
      attempt = {};
      return false;
    }
  } catch (const Error&) {
    if (container_.log().last_attempt() != before) attempt.id = container_.log().last_attempt();
    throw;
  }
  uncommitted_copies_ = 0;
  discarded_files_ -= discarded;
  attempt.id = {container_.state().number};
  attempt.has_succeeded = true;
  for (const std::string& notice : attempt.conflicts.notices) context_.notify(notice);
  return true;
}

// The caller holds `commit_mutex_`. Checking for a queue costs a listing, so a session that has met
// no contention checks only now and then.
void FsSession::take_turns(const std::function<bool(bool)>& attempt) {
  CommitQueue queue(store_, context_);
  // A commit that has waited for its turn is often followed by another, as a create is by its
  // close. That one knows the newest record, so it tries once before it queues again.
  const bool keeps_turn = context_.runtime.now() < std::exchange(turn_lasts_until_, Instant::min());
  const bool is_contended = !keeps_turn && uncontended_commits_ < commits_between_queue_checks;
  if (is_contended || (!keeps_turn && uncontended_commits_ % commits_between_queue_checks == 0))
    queue.await_others(last_attempt_, !is_contended);
  // A lost attempt leaves the newest state behind, so the first is simply made again.
  bool is_behind = is_contended || queue.has_queued();
  int losses = 0;
  for (;; ++losses) {
    const Instant began = context_.runtime.now();
    const bool is_done = attempt(is_behind);
    last_attempt_ = context_.runtime.now() - began;
    if (is_done) break;
    is_behind = losses > 0 && queue.await(last_attempt_);
  }
  if (queue.has_queued() && !keeps_turn)
    turn_lasts_until_ = context_.runtime.now() + 2 * last_attempt_;
  uncontended_commits_ = queue.has_queued() && losses > 0 ? 0 : uncontended_commits_ + 1;
}

void FsSession::commit_with_retries(const std::function<bool()>& attempt) {
  take_turns([&](bool is_behind) {
    const std::lock_guard log(log_mutex_);
    const Instant asked = context_.runtime.now();
    const bool reads_log = is_behind || !unresolved_.empty() || container_.log().is_stale();
    reads_log ? catch_up_with_log() : adopt_log();
    const std::uint64_t number_before = container_.state().number;
    if (!attempt()) return false;
    if (reads_log || container_.state().number > number_before)
      refreshed_ = std::max(refreshed_.load(), asked);
    return true;
  });
}

void FsSession::commit() {
  Lock lock(mutex_);
  const std::uint64_t wanted = last_mutation();
  if (mutations_.empty()) return;
  lock.unlock();
  group_commit_.run([&] { return mutations_committed_ >= wanted; }, [&] { commit_queued(); });
}

void FsSession::commit_queued() {
  const std::lock_guard committing(commit_mutex_);
  commit_with_retries([&] {
    Lock own(mutex_);
    const std::vector<Mutation> mutations = mutations_;
    own.unlock();
    CommitAttempt attempt;
    try {
      if (!mutations.empty() && !publish(mutations, attempt)) return false;
    } catch (const Error&) {
      if (attempt.id.number != 0) unresolved_.push_back(std::move(attempt));
      throw;
    }
    adopt_commit(attempt);
    adopt_log();
    return true;
  });
}

void FsSession::commit_only_if_unchanged(const std::string& path) {
  const std::lock_guard log(log_mutex_);
  TreeOverlay committed(store_, container_.state().newest.value_or(VersionRecord{}).tree, shards_,
                        {});
  guard_ = {path, digest_at(committed, path)};
}

void FsSession::report_conflicts() {
  const std::lock_guard lock(mutex_);
  if (unreported_.empty()) return;
  const int code = std::exchange(unreported_, {}).begin()->second;
  throw FileError(code == EEXIST ? ErrorKind::conflict : ErrorKind::not_found,
                  code == EEXIST ? "cannot commit a file that another node has made too"
                                 : "cannot commit a file that has been removed or replaced",
                  code);
}

void FsSession::commit_all() {
  if (options_.commits == CommitPolicy::on_request) report_fence();
  const std::uint64_t fences = fences_;
  upload_and_queue(all_inodes());
  commit();
  report_fence();
  if (fences_ != fences) fail_fenced();
  // The process may be about to end. A pin left behind would block garbage collection for an hour,
  // and a delegation would keep others waiting.
  if (all_inodes().empty()) best_effort(context_, "tidy up", [&] { update_gc_pin(); });
  best_effort(context_, "release locks", [&] { locks_.leave_if_idle(); });
  report_conflicts();
}

}  // namespace railyard::fs
