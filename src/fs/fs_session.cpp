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

#include "base/error.hpp"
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

constexpr Duration flush_interval = 500ms;
constexpr std::uint64_t commits_between_queue_checks = 8;

/// One rank's contribution to a collective commit.
struct RankMutations {
  std::vector<Mutation> mutations;
  /// The first log record that may already hold some of these mutations, from an unresolved
  /// attempt.
  std::uint64_t awaited_record = ~0ULL;

  static void fields(auto& self, auto& codec) { codec(self.mutations, self.awaited_record); }
};

NewObjects objects_of(const std::vector<Mutation>& mutations) {
  NewObjects objects;
  for (const Mutation& mutation : mutations) {
    if (!mutation.extents.empty()) objects.add(mutation.extents.front(), mutation.written_bytes());
  }
  return objects;
}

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
      uploader_(store, gc_pin_, !options.read_only && has_object_modes(store), context) {
  if (!container_.open()) {
    if (!options.create || options.read_only) fail_no_container(store.url(""));
    if (before_creating) before_creating();
    container_.open_or_create();
  }
  gc_pin_.follow(adopted_ = container_);
  quota_.set_class(container_.property(object_class_property));
  tree_ = options.version.empty() ? container_.state().newest.value_or(VersionRecord{}).tree
                                  : container_.require(options.version).tree;
}

FsSession::~FsSession() {
  flusher_.reset();
  try {
    if (options_.commits == CommitPolicy::write_back || has_dropped_files()) {
      upload_and_queue(all_inodes(true), true);
      commit();
    }
  } catch (const std::exception& error) {
    context_.notify(
        fmt::format("files that were closed have not been committed: {}", error.what()));
  }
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
  return !objects_of(mutations_).epochs.empty() ||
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
  Lock log(log_mutex_, std::try_to_lock);
  if (!log) {
    // The log is busy, so wait only if there is a new record. If every open waited for the commit
    // under way, no closes would accumulate for the next commit.
    Container known = adopted();
    const std::uint64_t number = known.state().number;
    if (known.open() && known.state().number == number) return;
    log.lock();
  }
  if (refreshed_.load() > since) return;
  const Instant asked = context_.runtime.now();
  catch_up_with_log();
  refreshed_ = asked;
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
  if (container_.is_gone()) {
    refreshed_ = peeked_ = Instant::min();
    refuse_if_destroyed(container_);
  }
  resolve_attempts();
  adopt_commit(0, {});
}

FileId FsSession::resolve_alias(FileId id) const {
  const auto alias = aliases_.find(id);
  return alias == aliases_.end() ? id : alias->second;
}

void FsSession::adopt_commit(std::size_t mutations, const Conflicts& conflicts) {
  const TreeRef tree = container_.state().newest.value_or(VersionRecord{}).tree;
  gc_pin_.follow(container_);
  const std::lock_guard lock(mutex_);
  adopted_ = container_;
  if (mutations == 0 && tree == tree_) return;
  tree_ = tree;
  overlay_.reset();
  ++generation_;
  mutations_.erase(mutations_.begin(), mutations_.begin() + static_cast<std::ptrdiff_t>(mutations));
  mutations_committed_ += mutations;
  shared_mutations_ -= std::min(shared_mutations_, mutations);
  for (const auto& [id, first] : conflicts.merged) aliases_.emplace(id, first);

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
  mutations_.push_back(std::move(mutation));
  start_flusher();
}

void FsSession::finish_change() {
  if (options_.commits == CommitPolicy::on_close) commit();
}

// Finds out which attempts reached the log. Committed mutations must not be applied again, as a
// rename is not idempotent.
void FsSession::resolve_attempts() {
  while (!unresolved_.empty() && unresolved_.front().id.number <= container_.state().number) {
    const CommitAttempt& attempt = unresolved_.front();
    if (attempt.has_succeeded || has_arrived(container_, attempt.id))
      adopt_commit(attempt.mutations, attempt.conflicts);
    unresolved_.erase(unresolved_.begin());
  }
}

// Tries for the very next record number only, so at most one of the unresolved attempts succeeds.
bool FsSession::publish(const std::vector<Mutation>& mutations, CommitAttempt& attempt) {
  Lock lock(mutex_);
  const TreeOverlay::Aliases aliases = aliases_;
  lock.unlock();
  gc_pin_.follow(container_);
  NewObjects objects = objects_of(mutations);
  const auto make_tree = [&](VersionRecord& version, TreeWriter& shards) {
    TreeOverlay fresh(store_, version.tree, shards_, aliases);
    // Only once, since what was displaced lacks the writes that came after.
    fresh.find_displaced = [&](const std::string& path, FileId id) {
      return brought_back_.contains(id) ? std::nullopt : find_displaced(container_, path, id);
    };
    for (const Mutation& mutation : mutations) fresh.apply(mutation);
    const auto copies = copy_out_of_packs(store_, fresh, mutations, staging_, uploader_);
    for (const Mutation& copy : copies) {
      fresh.apply(copy);
      objects.add(copy.extents.front(), copy.written_bytes());
    }
    set_object_modes(store_, fresh, mutations, context_);
    if (!copies.empty()) set_object_modes(store_, fresh, copies, context_);
    attempt = {{}, mutations.size(), fresh.conflicts()};
    // A file that is removed while it is open may have uploads that no commit knows of.
    return fresh.write(shards, version, keys_of_objects(mutations)) +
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
  attempt.id = {container_.state().number};
  attempt.has_succeeded = true;
  for (const std::string& notice : attempt.conflicts.notices) context_.notify(notice);
  return true;
}

// The caller holds `commit_mutex_`. Checking for a queue costs a listing, so a session that has met
// no contention checks only now and then.
void FsSession::commit_with_retries(const std::function<bool(bool)>& attempt) {
  CommitQueue queue(store_, context_);
  const bool is_contended = uncontended_commits_ < commits_between_queue_checks;
  if (is_contended || uncontended_commits_ % commits_between_queue_checks == 0)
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
  uncontended_commits_ = queue.has_queued() && losses > 0 ? 0 : uncontended_commits_ + 1;
}

void FsSession::commit() {
  Lock lock(mutex_);
  const std::uint64_t wanted = last_mutation();
  if (mutations_.empty()) return;
  lock.unlock();

  const std::lock_guard committing(commit_mutex_);
  lock.lock();
  if (mutations_committed_ >= wanted) return;
  lock.unlock();
  const auto try_once = [&](bool is_behind) {
    const std::lock_guard log(log_mutex_);
    const Instant asked = context_.runtime.now();
    const bool reads_log = is_behind || !unresolved_.empty() || container_.log().is_stale();
    reads_log ? catch_up_with_log() : adopt_log();
    lock.lock();
    const std::vector<Mutation> mutations = mutations_;
    lock.unlock();
    const std::uint64_t number_before = container_.state().number;
    CommitAttempt attempt;
    try {
      if (!mutations.empty() && !publish(mutations, attempt)) return false;
    } catch (const Error&) {
      if (attempt.id.number != 0) unresolved_.push_back(std::move(attempt));
      throw;
    }
    adopt_commit(mutations.size(), attempt.conflicts);
    if (reads_log || container_.state().number > number_before) refreshed_ = asked;
    return true;
  };
  commit_with_retries(try_once);
}

void FsSession::report_conflicts() {
  const std::lock_guard lock(mutex_);
  if (unreported_.empty()) return;
  const int code = std::exchange(unreported_, {}).begin()->second;
  refuse(code, "commit",
         code == EEXIST ? "a file that another node has made too"
                        : "a file that has been removed or replaced");
}

void FsSession::commit_all() {
  upload_and_queue(all_inodes());
  commit();
  // The process may be about to end, and a pin left behind would block garbage collection for an
  // hour.
  if (all_inodes().empty()) best_effort(context_, "tidy up", [&] { update_gc_pin(); });
  report_conflicts();
}

// Returns false if a rank must first resolve an earlier attempt. Every rank is told of the leader's
// attempt before it is told of any failure, and so can resolve that attempt by itself.
bool FsSession::commit_collectively(checkpoint::Collectives& collectives) {
  collectives.run_all([&] {
    if (!unresolved_.empty()) catch_up_with_log();
  });
  Lock lock(mutex_);
  RankMutations own{mutations_, unresolved_.empty() ? ~0ULL : unresolved_.front().id.number};
  const std::size_t count = mutations_.size();
  // Only the leader sends the shared mutations, which all ranks have.
  const auto shared = static_cast<std::ptrdiff_t>(collectives.is_leader() ? 0 : shared_mutations_);
  own.mutations.erase(own.mutations.begin(), own.mutations.begin() + shared);
  for (Mutation& mutation : own.mutations) mutation.id = resolve_alias(mutation.id);
  lock.unlock();

  RankMutations all;
  for (RankMutations& each : collectives.gather(own)) {
    std::ranges::move(each.mutations, std::back_inserter(all.mutations));
    all.awaited_record = std::min(all.awaited_record, each.awaited_record);
  }
  std::exception_ptr failure;
  auto attempt = collectives.broadcast<CommitAttempt>([&] {
    CommitAttempt made{.has_succeeded = all.mutations.empty()};
    const auto try_once = [&](bool /*is_behind*/) {
      container_.open();
      return container_.state().number >= all.awaited_record || publish(all.mutations, made);
    };
    try {
      if (!made.has_succeeded) commit_with_retries(try_once);
    } catch (const Error&) {
      failure = std::current_exception();
    }
    return made;
  });
  attempt.mutations = count;
  if (attempt.id.number != 0) unresolved_.push_back(attempt);
  collectives.run_all([&] {
    if (failure) std::rethrow_exception(failure);
    if (!attempt.has_succeeded || !options_.version.empty()) return;
    catch_up_with_log();
    report_conflicts();
  });
  return attempt.has_succeeded;
}

void FsSession::commit_all(checkpoint::Collectives& collectives) {
  collectives.run_all([&] { upload_and_queue(all_inodes()); });
  const std::lock_guard committing(commit_mutex_);
  const std::lock_guard log(log_mutex_);
  while (!commit_collectively(collectives)) {
  }
}

void FsSession::start_flusher() {
  std::call_once(flusher_started_, [&] {
    flusher_ =
        context_.runtime.start([this](const std::stop_token& stop) { background_flusher(stop); });
  });
}

void FsSession::update_gc_pin() {
  gc_pin_.update([&] {
    const std::lock_guard lock(mutex_);
    Epochs needed = objects_of(mutations_).epochs;
    for (const auto& [path, inode] : inodes_) {
      const std::lock_guard own(inode->mutex);
      needed.merge(inode->data.epochs(false));
    }
    for (const InodePtr& inode : orphans_) {
      const std::lock_guard own(inode->mutex);
      needed.merge(inode->data.epochs(true));
    }
    return needed;
  });
}

void FsSession::collect_if_due() {
  Container own = gc_pin_.known();
  if (!is_time_to_collect(own)) return;
  own.open();
  refuse_if_destroyed(own);
  collect(own, Grace::one_period);
  refresh(context_.runtime.now());
}

void FsSession::collect_now() {
  Container own = gc_pin_.known();
  if (mutations_committed_ == 0 || !own.state().edits.has_garbage()) return;
  update_gc_pin();
  if (own.open()) collect(own, Grace::none);
}

void FsSession::flush_closed_files() {
  if (options_.commits != CommitPolicy::on_request) {
    upload_and_queue(all_inodes(true), true);
    // A file that is only being created can wait for its close.
    if (options_.commits == CommitPolicy::write_back || commit_pending_.exchange(false)) commit();
  }
  for (const InodePtr& inode : all_inodes()) {
    const std::lock_guard own(inode->mutex);
    inode->data.collect_uploads();
  }
}

void FsSession::background_flusher(const std::stop_token& stop) {
  std::string last_failure;
  for (Instant next_look = context_.runtime.now();;) {
    context_.runtime.sleep(flush_interval, stop);
    try {
      try {
        flush_closed_files();
      } catch (const Error&) {
        // The uploads must outlast commits that fail, so the pin is still renewed.
        update_gc_pin();
        throw;
      }
      update_gc_pin();
      if (context_.runtime.now() >= next_look) {
        next_look = context_.runtime.now() + collection_interval;
        Container own = gc_pin_.known();
        look_for_dead_writers(own);
        gc_pin_.follow(own);
      }
      collect_if_due();
      last_failure.clear();
    } catch (const Error& error) {
      commit_pending_ = true;
      if (error.kind() != ErrorKind::cancelled &&
          std::exchange(last_failure, error.what()) != error.what()) {
        context_.notify(fmt::format("will try again: {}", error.what()));
      }
    }
  }
}

}  // namespace railyard::fs
