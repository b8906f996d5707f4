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
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/prune.hpp"
#include "fs/object_modes.hpp"

namespace railyard::fs {
namespace {

constexpr Duration tended_every = 500ms;
constexpr std::uint64_t records_between_hints = 16;
constexpr std::uint64_t commits_between_looks = 8;

/// One rank's contribution to a collective commit.
struct RankEdits {
  std::vector<Edit> edits;
  /// The first log record that may already hold some of these mutations, from an unresolved
  /// attempt.
  std::uint64_t awaited_record = ~0ULL;

  static void fields(auto& self, auto& codec) { codec(self.edits, self.awaited_record); }
};

NewObjects objects_of(const std::vector<Edit>& edits) {
  NewObjects objects;
  for (const Edit& edit : edits) {
    if (!edit.extents.empty()) objects.add(edit.extents.front(), edit.written_bytes());
  }
  return objects;
}

}  // namespace

Volume::Volume(Store& store, const FileSystemOptions& options, std::uint64_t budget_bytes,
               Context& context, const std::function<void()>& before_creating)
    : store_(store),
      options_(options),
      context_(context),
      // The top bit keeps these file ids apart from a save's, whose sequence is never so high.
      id_sequence_(context.runtime.random() | 1ULL << 63),
      staging_(options.staging),
      blocks_(store, budget_bytes / 2, context),
      witness_(store, context.runtime),
      hold_(store, witness_, context),
      allowance_(store, context, [this] { return uncommitted_bytes(); }),
      quiet_commits_(commits_between_looks + 1),
      container_(store, context),
      refreshed_(context.runtime.now()),
      uploader_(
          store, [this] { return hold_.destination(); },
          !options.read_only && has_object_modes(store), budget_bytes / 3, context) {
  if (!container_.open()) {
    if (!options.create || options.read_only) {
      fail(ErrorKind::not_found, "there is no container at {}; check the location",
           store.locate(""));
    }
    if (before_creating) before_creating();
    if (container_.open_or_create()) container_.leave_hint();
  }
  witness_.meet(container_.state());
  allowance_.set_class(container_.property(object_class_property));
  tree_ = options.version.empty() ? container_.state().newest.value_or(VersionRecord{}).tree
                                  : container_.require(options.version).tree;
}

Volume::~Volume() {
  tender_.reset();
  try {
    if (options_.commits == CommitPolicy::write_back || has_dropped_files()) {
      push(all_nodes(true), true);
      commit();
    }
  } catch (const std::exception& error) {
    context_.notify(
        fmt::format("files that were closed have not been committed: {}", error.what()));
  }
  try_to(context_, "tidy up", [&] {
    hold_.move_to(Hold::nothing, hold_.uses());
    if (edits_committed_ == 0) return;
    witness_.require_now();
    container_.open();
    if (container_.property(destroyed_property).empty()) container_.leave_hint();
  });
}

// A File that was destroyed without close() counts as closed, unless an exception has cut its
// writing short.
bool Volume::has_dropped_files() {
  return options_.commits == CommitPolicy::on_close && std::uncaught_exceptions() == 0 &&
         std::ranges::any_of(all_nodes(true),
                             [](const NodePtr& node) { return node->flushes == 0; });
}

void Volume::require_writable(std::string_view action, std::string_view path) const {
  if (options_.read_only) refuse(EROFS, action, path);
}

void Volume::refresh(Instant since) {
  if (!options_.version.empty() || refreshed_.load() > since) return;
  Lock log(log_mutex_, std::try_to_lock);
  if (!log) {
    // The log is busy, so wait only if there is a new record. If every open waited for the commit
    // under way, no closes would accumulate for the next commit.
    if (!store_.get(layout::record(adopted_ + 1))) return;
    log.lock();
  }
  if (refreshed_.load() > since) return;
  const Instant asked = context_.runtime.now();
  catch_up_with_log();
  refreshed_ = asked;
}

void Volume::catch_up_with_log() {
  witness_.require();
  try {
    container_.open();
  } catch (const Error& error) {
    // The next record may belong to a new container at the same location.
    if (error.kind() == ErrorKind::damaged) witness_.require_now();
    throw;
  }
  settle_attempts();
  adopt_commit(0, {});
}

FileId Volume::true_id(FileId id) const {
  const auto alias = aliases_.find(id);
  return alias == aliases_.end() ? id : alias->second;
}

void Volume::adopt_commit(std::size_t edits, const Conflicts& conflicts) {
  const ShardRef tree = container_.state().newest.value_or(VersionRecord{}).tree;
  const std::lock_guard lock(mutex_);
  adopted_ = container_.state().number;
  if (edits == 0 && tree == tree_) return;
  tree_ = tree;
  draft_.reset();
  ++generation_;
  edits_.erase(edits_.begin(), edits_.begin() + static_cast<std::ptrdiff_t>(edits));
  edits_committed_ += edits;
  shared_edits_ -= std::min(shared_edits_, edits);
  for (const auto& [id, first] : conflicts.merged) aliases_.emplace(id, first);

  std::map<FileId, int> codes;
  for (const FileId id : conflicts.displaced) codes[id] = unreported_[id] = EEXIST;
  for (const FileId id : conflicts.gone) codes[id] = unreported_[id] = ESTALE;
  if (codes.empty()) return;
  for (const auto& [path, node] : nodes_) {
    const std::lock_guard own(node->mutex);
    const auto code = codes.find(true_id(node->content.id()));
    if (code != codes.end()) node->conflict = code->second;
  }
}

Draft& Volume::draft() {
  if (draft_) return *draft_;
  Draft fresh(store_, tree_, shards_, aliases_);
  for (const Edit& edit : edits_) fresh.apply(edit);
  return draft_.emplace(std::move(fresh));
}

void Volume::on_draft(const std::function<void()>& step) {
  for (;;) {
    const Instant began = context_.runtime.now();
    Lock lock(mutex_);
    const ShardRef tree = tree_;
    try {
      return step();
    } catch (const FileError&) {
      throw;
    } catch (const Error& error) {
      draft_.reset();
      if (error.kind() != ErrorKind::damaged) throw;
      lock.unlock();
      witness_.require_now();
      refresh(began);
      lock.lock();
      if (tree_ == tree) throw;
    }
  }
}

void Volume::add(Edit edit) {
  if (edit.time_ns == 0) edit.time_ns = now_ns();
  draft().apply(edit);
  edits_.push_back(std::move(edit));
  wake_tender();
}

void Volume::finish_change() {
  if (options_.commits == CommitPolicy::on_close) commit();
}

// Finds out which attempts reached the log. Committed mutations must not be applied again, as a
// rename is not idempotent.
void Volume::settle_attempts() {
  while (!unsettled_.empty() && unsettled_.front().number <= container_.state().number) {
    const Attempt& attempt = unsettled_.front();
    if (attempt.has_succeeded) {
      adopt_commit(attempt.edits, attempt.conflicts);
    } else {
      const auto record = read_record(store_, attempt.number);
      if (!record) {
        fail(ErrorKind::outcome_unknown,
             "cannot tell whether a commit arrived, as {} has gone; connect anew, and check the "
             "last changes",
             store_.locate(layout::record(attempt.number)));
      }
      if (record->newest && record->newest->tree == attempt.tree) {
        container_.confirm();
        adopt_commit(attempt.edits, attempt.conflicts);
      }
    }
    unsettled_.erase(unsettled_.begin());
  }
}

// Tries for the very next record number only, so at most one of the unresolved attempts succeeds.
bool Volume::publish(const std::vector<Edit>& edits, Attempt& attempt) {
  Lock lock(mutex_);
  const Draft::Aliases aliases = aliases_;
  lock.unlock();
  const auto make_tree = [&](VersionRecord& version, TreeWriter& shards) {
    Draft fresh(store_, version.tree, shards_, aliases);
    for (const Edit& edit : edits) fresh.apply(edit);
    set_object_modes(store_, fresh, edits, context_);
    fresh.write(shards, version);
    attempt = {container_.state().number + 1, version.tree, edits.size(), fresh.conflicts()};
  };
  if (!try_to_commit_edits(container_, objects_of(edits), make_tree)) {
    attempt = {};
    return false;
  }
  attempt.number = container_.state().number;
  attempt.has_succeeded = true;
  for (const std::string& notice : attempt.conflicts.notices) context_.notify(notice);
  if (attempt.number % records_between_hints == 0)
    try_to(context_, "leave a hint", [&] { container_.leave_hint(); });
  return true;
}

// The caller holds `commit_mutex_`. Checking for a queue costs a listing, so a session that has met
// no contention checks only now and then.
void Volume::take_turns(const std::function<void()>& get_ready,
                        const std::function<bool()>& attempt) {
  witness_.require_now();
  Turn turn(store_, context_, get_ready);
  if (quiet_commits_ < commits_between_looks || quiet_commits_ % commits_between_looks == 0)
    turn.await_others(last_attempt_);
  for (;;) {
    const Instant began = context_.runtime.now();
    const bool is_done = attempt();
    last_attempt_ = context_.runtime.now() - began;
    if (is_done) break;
    turn.await(last_attempt_);
  }
  quiet_commits_ = turn.has_queued() ? 0 : quiet_commits_ + 1;
}

void Volume::commit() {
  Lock lock(mutex_);
  const std::uint64_t wanted = last_edit();
  if (edits_.empty()) return;
  lock.unlock();

  const std::lock_guard committing(commit_mutex_);
  lock.lock();
  if (edits_committed_ >= wanted) return;
  lock.unlock();
  const auto try_once = [&] {
    const std::lock_guard log(log_mutex_);
    const Instant asked = context_.runtime.now();
    // Other nodes have most likely committed since, and losing the record number to one of them
    // costs far more than reading the log first.
    catch_up_with_log();
    lock.lock();
    const std::vector<Edit> edits = edits_;
    lock.unlock();
    Attempt attempt;
    try {
      if (!edits.empty() && !publish(edits, attempt)) return false;
    } catch (const Error&) {
      if (attempt.number != 0) unsettled_.push_back(std::move(attempt));
      throw;
    }
    adopt_commit(edits.size(), attempt.conflicts);
    refreshed_ = asked;
    return true;
  };
  take_turns([&] { refresh(context_.runtime.now()); }, try_once);
}

void Volume::report_conflicts() {
  const std::lock_guard lock(mutex_);
  if (unreported_.empty()) return;
  const int code = std::exchange(unreported_, {}).begin()->second;
  refuse(code, "commit",
         code == EEXIST ? "a file that another node has made too"
                        : "a file that has been removed or replaced");
}

void Volume::commit_all() {
  push(all_nodes());
  commit();
  // The process may be about to end, and a pin left behind would block garbage collection for an
  // hour.
  if (all_nodes().empty()) try_to(context_, "tidy up", [&] { review_hold(); });
  report_conflicts();
}

// Returns false if a rank must first resolve an earlier attempt. Every rank is told of the leader's
// attempt before it is told of any failure, and so can resolve that attempt by itself.
bool Volume::commit_together(checkpoint::Peers& peers) {
  peers.together([&] {
    if (!unsettled_.empty()) catch_up_with_log();
  });
  Lock lock(mutex_);
  RankEdits own{edits_, unsettled_.empty() ? ~0ULL : unsettled_.front().number};
  const std::size_t count = edits_.size();
  // Only the leader sends the shared mutations, which all ranks have.
  const auto shared = static_cast<std::ptrdiff_t>(peers.leads() ? 0 : shared_edits_);
  own.edits.erase(own.edits.begin(), own.edits.begin() + shared);
  for (Edit& edit : own.edits) edit.id = true_id(edit.id);
  lock.unlock();

  RankEdits all;
  for (RankEdits& each : peers.gather(own)) {
    std::ranges::move(each.edits, std::back_inserter(all.edits));
    all.awaited_record = std::min(all.awaited_record, each.awaited_record);
  }
  std::exception_ptr failure;
  auto attempt = peers.announce<Attempt>([&] {
    Attempt made{.has_succeeded = all.edits.empty()};
    const auto try_once = [&] {
      container_.open();
      return container_.state().number >= all.awaited_record || publish(all.edits, made);
    };
    try {
      if (!made.has_succeeded) take_turns([&] { container_.open(); }, try_once);
    } catch (const Error&) {
      failure = std::current_exception();
    }
    return made;
  });
  attempt.edits = count;
  if (attempt.number != 0) unsettled_.push_back(attempt);
  peers.together([&] {
    if (failure) std::rethrow_exception(failure);
    if (!attempt.has_succeeded || !options_.version.empty()) return;
    catch_up_with_log();
    report_conflicts();
  });
  return attempt.has_succeeded;
}

void Volume::commit_all(checkpoint::Peers& peers) {
  peers.together([&] { push(all_nodes()); });
  const std::lock_guard committing(commit_mutex_);
  const std::lock_guard log(log_mutex_);
  while (!commit_together(peers)) {
  }
}

void Volume::wake_tender() {
  std::call_once(tending_, [&] {
    tender_ = context_.runtime.start([this](const std::stop_token& stop) { tend(stop); });
  });
}

void Volume::review_hold() {
  const std::uint64_t uses = hold_.uses();
  Lock lock(mutex_);
  std::uint64_t least = objects_of(edits_).least_epoch.value_or(Hold::nothing);
  for (const auto& [path, node] : nodes_) {
    const std::lock_guard own(node->mutex);
    node->content.settle();
    least = std::min(least, node->content.least_epoch(false));
  }
  for (const NodePtr& node : orphans_) {
    const std::lock_guard own(node->mutex);
    least = std::min(least, node->content.least_epoch(true));
  }
  lock.unlock();
  hold_.move_to(least, uses);
}

void Volume::free_what_has_expired() {
  Lock log(log_mutex_);
  Container own = container_;
  log.unlock();
  if (!is_time_to_free_edits(own)) return;
  witness_.require_now();
  own.open();
  refuse_if_destroyed(own);
  free_edits(own, false);
  free_retired(own);
  refresh(context_.runtime.now());
}

void Volume::tend(const std::stop_token& stop) {
  std::string last_failure;
  for (;;) {
    context_.runtime.sleep(tended_every, stop);
    try {
      if (options_.commits != CommitPolicy::on_request) {
        push(all_nodes(true), true);
        // A file that is only being created can wait for its close.
        if (options_.commits == CommitPolicy::write_back || owes_commit_.exchange(false)) commit();
      }
      review_hold();
      free_what_has_expired();
      last_failure.clear();
    } catch (const Error& error) {
      owes_commit_ = true;
      if (error.kind() != ErrorKind::cancelled &&
          std::exchange(last_failure, error.what()) != error.what()) {
        context_.notify(fmt::format("will try again: {}", error.what()));
      }
    }
  }
}

}  // namespace railyard::fs
