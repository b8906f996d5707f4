// Each record of the log has the table of all locks, so a lock is ordered with every commit.
//
//   1. A connection takes a lock by appending a record that lists it, if nothing there conflicts.
//   2. If nobody else uses the file, it lists a *delegation* of the whole file instead. Further
//      locks on that file then write nothing.
//   3. Whoever finds a delegation in the way lists the lock as wanted. The holder, who polls, then
//      lists just the locks that are in use. Both go on that way until the file is quiet again.
//   4. A lock that is released stays listed until its file has been committed.
//   5. A holder sends heartbeats. If they stop, whoever waits for it appends a record without it.
//      Every commit first reads the record that it follows, so the holder learns that it has been
//      *fenced* before it can commit anything. No result depends on the timeout.
//
// The table always covers the locks in use: an entry is dropped here before a record drops it, and
// is added here only after a record has it. A record that arrives late can thus do no harm.

#include "fs/lock_manager.hpp"

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "fs/mutation.hpp"

namespace railyard::fs {
namespace {

using State = LockEntry::State;
using internal::Locking;

// For this long an unused delegation is kept, and none is taken after contention.
constexpr Duration quiet_period = 10s;
constexpr Duration sweep_interval = 600s;
constexpr Duration min_poll_interval = 2ms;
constexpr Duration interrupt_poll_interval = 50ms;
// Every record repeats them.
constexpr std::size_t max_delegations = 64;
constexpr std::size_t max_locks = 10'000;

bool is_delegated(const auto& blocker) { return blocker.entry.state == State::delegated; }

}  // namespace

LockManager::LockManager(Store& store, const Context& context, Duration timeout, bool is_read_only,
                         Connection connection)
    : store_(store),
      context_(context),
      timeout_(timeout),
      is_read_only_(is_read_only),
      connection_(std::move(connection)),
      monitor_(store, context.runtime),
      swept_at_(context.runtime.now() - sweep_interval) {}

std::optional<LocalLock> LockManager::acquire(const LocalLock& wanted, Locking how,
                                              const Caller& caller) {
  Request request{wanted.range};
  Guard lock(mutex_);
  if (how != Locking::test && local_.size() >= max_locks) refuse(ENOLCK, "lock", "one more range");
  const auto place = requests_.insert(requests_.end(), &request);
  lock.unlock();
  // What the table says of a request that fails is withdrawn in the background.
  const std::shared_ptr<void> at_the_end(nullptr, [&](void*) {
    const std::lock_guard own(mutex_);
    requests_.erase(place);
  });
  return negotiate(request, wanted, how, caller);
}

std::optional<LocalLock> LockManager::negotiate(Request& request, const LocalLock& wanted,
                                                Locking how, const Caller& caller) {
  Runtime& runtime = context_.runtime;
  const Instant began = runtime.now();
  const bool waits = how == Locking::wait;
  const auto check = [&] {
    throw_if_stopped(context_.stop);
    if (caller.is_interrupted && caller.is_interrupted())
      refuse(EINTR, "wait for a lock on", "an open file");
  };
  for (bool is_current = false, is_prepared = false;; check()) {
    const bool may_grant = std::exchange(is_prepared, false);
    Guard lock(mutex_);
    if (const auto other = local_.conflict_with(wanted)) {
      if (!waits) return other;
      request.listed_as.reset();
      unlocked_.wait_for(lock, interrupt_poll_interval);
      is_current = false;
      continue;
    }
    if (!std::exchange(is_current, true)) {
      lock.unlock();
      connection_.refresh();
      continue;
    }

    const bool is_ours = is_read_only_ ? how != Locking::test : is_covered(request);
    const std::vector<Blocker> blockers =
        is_ours ? std::vector<Blocker>() : blockers_of(request, waits);
    if (blockers.empty() && how == Locking::test) return std::nullopt;
    if (is_ours && !may_grant) {
      lock.unlock();
      caller.before_grant();
      is_prepared = true;
      continue;
    }
    if (is_ours) {
      grant(wanted);
      request.listed_as.reset();
      return std::nullopt;
    }
    // A reader cannot ask whether a delegation is in use.
    if (is_read_only_) return LocalLock{blockers.front().entry.range};
    if (!blockers.empty()) note_contention(request.range);
    const bool must_ask = request.listed_as != State::wanted &&
                          (waits || std::ranges::all_of(blockers, is_delegated<Blocker>));
    const std::size_t holders = table_.size();
    lock.unlock();
    if (blockers.empty()) {
      claim(request, waits);
      continue;
    }

    if (must_ask) list_as_wanted(request);
    const auto alive = examine(blockers, holders);
    const Duration waited = runtime.now() - began;
    if (!waits && alive && (!is_delegated(*alive) || waited > timeout_))
      return LocalLock{alive->entry.range};
    const Duration longest = std::max(beat_interval_for(timeout_, holders) / 2, min_poll_interval);
    runtime.sleep(runtime.jitter(std::clamp(waited / 4, min_poll_interval, longest)),
                  context_.stop);
    is_current = false;
  }
}

bool LockManager::is_covered(const Request& request) const {
  if (request.listed_as == State::held) return true;
  std::vector<LockedRange> own = merged(local_.ranges_of(request.range.file));
  std::ranges::transform(delegations_, std::back_inserter(own), &Delegation::range);
  return std::ranges::any_of(own, [&](const auto& range) { return range.covers(request.range); });
}

// The entries of connections other than this one and `asker`.
std::vector<LockManager::Blocker> LockManager::conflicts_with(const LockedRange& range,
                                                              std::uint64_t asker) const {
  std::vector<Blocker> found;
  for (const LockHolder& holder : table_) {
    if (holder.id == id_ || holder.id == asker || retired_ids_.contains(holder.id)) continue;
    for (const LockEntry& entry : holder.entries) {
      if (entry.range.conflicts_with(range))
        found.push_back({{holder.id, holder.timeout_ns}, entry});
    }
  }
  return found;
}

// With `yields`, an earlier waiter goes first, or a busy connection could starve it. That is only
// if nothing else keeps it waiting, as yielding could otherwise cause a deadlock.
std::vector<LockManager::Blocker> LockManager::blockers_of(const Request& request,
                                                           bool yields) const {
  const auto is_wanted = [](const Blocker& other) { return other.entry.state == State::wanted; };
  std::vector<Blocker> blockers = conflicts_with(request.range, 0);
  std::erase_if(blockers, [&](const Blocker& other) {
    if (!is_wanted(other)) return false;
    const LockedRange& range = other.entry.range;
    return !yields || (request.since != 0 && request.since <= other.entry.since) ||
           !std::ranges::all_of(conflicts_with(range, other.holder.id), is_wanted) ||
           std::ranges::any_of(local_.ranges_of(range.file),
                               [&](const auto& own) { return own.conflicts_with(range); });
  });
  return blockers;
}

void LockManager::grant(const LocalLock& lock) {
  note_released(local_.add(lock));
  relies_on_locks_ = !is_read_only_;
  ++grants_;
  active_at_ = context_.runtime.now();
  for (Delegation& delegation : delegations_) {
    if (delegation.range.overlaps(lock.range)) delegation.used = active_at_;
  }
}

// Lists the request as held, unless something is in the way by now.
void LockManager::claim(Request& request, bool yields) {
  const std::lock_guard publishing(publishing_);
  join();
  std::optional<LockEntry> entry;
  std::uint64_t id = 0;
  publish([&](LockTable& table) {
    entry.reset();
    const auto own = std::ranges::find(table, id = id_, &LockHolder::id);
    if (own == table.end() || !blockers_of(request, yields).empty()) return false;
    const LockedRange whole = request.range.whole_file();
    const auto contended = contended_.find({whole.file, whole.is_flock});
    const bool is_quiet = conflicts_with(whole, 0).empty() &&
                          (contended == contended_.end() ||
                           context_.runtime.now() - contended->second > quiet_period);
    entry = is_quiet ? LockEntry{whole, State::delegated} : LockEntry{request.range};
    // The entries are listed as they will be once this one counts, which saves a second record.
    const auto listed_as = std::exchange(request.listed_as, State::held);
    if (is_quiet) add_delegation(whole);
    own->entries = own_entries();
    if (is_quiet) delegations_.pop_back();
    request.listed_as = listed_as;
    return true;
  });
  const std::lock_guard lock(mutex_);
  if (!entry || id != id_) return;
  // Another record has followed, and has fenced this connection already.
  if (!is_listed_) return retire();
  request.listed_as = State::held;
  if (entry->state == State::delegated) add_delegation(entry->range);
}

void LockManager::add_delegation(const LockedRange& range) {
  std::erase_if(delegations_, [&](const Delegation& old) { return old.range.overlaps(range); });
  if (delegations_.size() >= max_delegations)
    delegations_.erase(std::ranges::min_element(delegations_, {}, &Delegation::used));
  delegations_.push_back({range, context_.runtime.now()});
}

void LockManager::note_contention(const LockedRange& range) {
  const Instant now = context_.runtime.now();
  std::erase_if(contended_, [&](const auto& file) { return now - file.second > quiet_period; });
  contended_[{range.file, range.is_flock}] = now;
  std::erase_if(delegations_, [&](const Delegation& own) { return own.range.overlaps(range); });
}

void LockManager::list_as_wanted(Request& request) {
  Guard publishing(publishing_);
  join();
  Guard lock(mutex_);
  if (id_ != 0) request.listed_as = State::wanted;
  if (request.since == 0) request.since = record_;
  lock.unlock();
  publishing.unlock();
  publish_changes();
}

// Fences the dead. Returns a blocker whose holder lives, and of those one that is surely in use.
std::optional<LockManager::Blocker> LockManager::examine(const std::vector<Blocker>& blockers,
                                                         std::size_t holders) {
  std::optional<Blocker> alive;
  std::set<std::uint64_t> dead;
  for (const Blocker& blocker : blockers) {
    const auto verdict = monitor_.judge(blocker.holder, holders);
    if (verdict == HolderMonitor::Verdict::dead) dead.insert(blocker.holder.id);
    if (verdict != HolderMonitor::Verdict::alive) continue;
    alive = blocker;
    if (!is_delegated(blocker)) break;
  }
  fence(dead);
  return alive;
}

void LockManager::fence(const std::set<std::uint64_t>& holders) {
  if (holders.empty()) return;
  const std::lock_guard publishing(publishing_);
  std::size_t count = 0;
  publish([&](LockTable& table) {
    count = std::erase_if(table, [&](const LockHolder& each) { return holders.contains(each.id); });
    return count > 0;
  });
  if (count == 0) return;
  context_.notify(fmt::format("took over the locks of {} in {}, for want of any sign of life",
                              count == 1 ? "a connection" : fmt::format("{} connections", count),
                              store_.url("")));
  remove_heartbeats(holders);
}

void LockManager::remove_heartbeats(const std::set<std::uint64_t>& holders) {
  if (holders.empty()) return;
  std::vector<std::string> keys;
  std::ranges::transform(holders, std::back_inserter(keys), heartbeat_key_of);
  // A heartbeat that is under way would bring its key back.
  Guard beating(beating_);
  beating.unlock();
  best_effort(context_, "tidy up", [&] { store_.remove(keys); });
  const std::lock_guard lock(mutex_);
  for (const std::uint64_t id : holders) retired_ids_.erase(id);
}

// The caller holds `publishing_`.
void LockManager::join() {
  Guard lock(mutex_);
  active_at_ = context_.runtime.now();
  if (id_ != 0) return;
  lock.unlock();
  // The heartbeat comes first, so that a sweep finds one for every holder.
  const std::uint64_t id = context_.runtime.random() | 1;
  store_.put_unsynced(heartbeat_key_of(id), "");
  lock.lock();
  id_ = id;
  lock.unlock();

  std::call_once(started_, [&] {
    const auto interval = [this] {
      const std::lock_guard own(mutex_);
      return beat_interval_for(timeout_, table_.size());
    };
    heartbeat_.emplace(context_, interval(), interval, [this](Heartbeat& heartbeat) {
      const std::lock_guard beating(beating_);
      Guard own(mutex_);
      // A connection that cannot read the log can release nothing, so it must be taken for dead.
      const bool is_stuck =
          unreadable_since_ && context_.runtime.now() - *unreadable_since_ > timeout_;
      const std::uint64_t holder = is_stuck ? 0 : id_;
      own.unlock();
      if (holder != 0) heartbeat.send(store_, heartbeat_key_of(holder));
    });
    // Apart from the heartbeat, which must go on during a long commit.
    tender_.emplace(
        context_, interval() / 2, [interval] { return interval() / 2; },
        [this](Heartbeat&) { tend(); });
  });
}

std::vector<LockEntry> LockManager::own_entries() const {
  std::vector<LockEntry> entries;
  std::vector<LockedRange> held = local_.ranges();
  for (const auto& [number, range] : released_) held.push_back(range);
  for (const Request* request : requests_) {
    if (request->listed_as == State::held) held.push_back(request->range);
    if (request->listed_as == State::wanted)
      entries.push_back({request->range, State::wanted, request->since});
  }
  for (const Delegation& delegation : delegations_) {
    entries.push_back({delegation.range, State::delegated});
    std::erase_if(held, [&](const LockedRange& range) { return delegation.range.covers(range); });
  }
  for (const LockedRange& range : merged(held)) entries.push_back({range});
  return entries;
}

// The caller holds `publishing_`. `change` runs under `mutex_`, on a table that has this
// connection's entries as they should be, and returns whether it needs a record.
void LockManager::publish(const std::function<bool(LockTable&)>& change) {
  connection_.append([&](LockTable& table) {
    const std::lock_guard lock(mutex_);
    std::erase_if(table, [&](const LockHolder& each) { return retired_ids_.contains(each.id); });
    if (id_ != 0) {
      auto own = std::ranges::find(table, id_, &LockHolder::id);
      if (own == table.end()) own = table.insert(own, {id_, timeout_.count()});
      own->entries = own_entries();
    }
    return change(table);
  });
}

void LockManager::publish_changes() {
  const std::lock_guard publishing(publishing_);
  Guard lock(mutex_);
  const std::set<std::uint64_t> retired = retired_ids_;
  const auto own = std::ranges::find(table_, id_, &LockHolder::id);
  const bool is_listed_rightly =
      own_entries() == (own != table_.end() ? own->entries : std::vector<LockEntry>());
  lock.unlock();
  if (is_listed_rightly && retired.empty()) return;
  publish([&](const LockTable& table) { return table != table_; });
  remove_heartbeats(retired);
}

bool LockManager::note_released(const std::vector<LockedRange>& ranges) {
  if (ranges.empty()) return false;
  ++releases_;
  for (const LockedRange& range : ranges) {
    if (!is_read_only_) released_.emplace(releases_, range);
  }
  unlocked_.notify_all();
  return true;
}

bool LockManager::release(const LocalLock& span) {
  const std::lock_guard lock(mutex_);
  return note_released(local_.remove(span));
}

bool LockManager::release_all(std::uint64_t file, const void* handle) {
  const std::lock_guard lock(mutex_);
  return note_released(local_.remove_all(file, handle));
}

void LockManager::finish_releases() {
  Guard lock(mutex_);
  const std::uint64_t last = releases_;
  std::set<std::uint64_t> files;
  for (const auto& [number, range] : released_) files.insert(range.file);
  lock.unlock();
  // With none, another thread has committed them, but may not have published that yet.
  if (!files.empty()) connection_.commit(files);
  lock.lock();
  released_.erase(released_.begin(), released_.upper_bound(last));
  lock.unlock();
  publish_changes();
}

std::optional<std::uint64_t> LockManager::id_relied_on() const {
  const std::lock_guard lock(mutex_);
  return relies_on_locks_ ? std::optional(id_) : std::nullopt;
}

bool LockManager::is_locked(std::uint64_t file, const void* handle) const {
  const std::lock_guard lock(mutex_);
  return local_.is_locked(file, handle);
}

bool LockManager::has_other_mode(const LocalLock& wanted) const {
  const std::lock_guard lock(mutex_);
  return local_.has_other_mode(wanted);
}

bool LockManager::is_idle() const {
  return local_.empty() && released_.empty() && requests_.empty();
}

// Drops all that the table says of this connection. Its next lock is listed under a new id.
void LockManager::retire() {
  if (id_ != 0) retired_ids_.insert(std::exchange(id_, 0));
  is_listed_ = relies_on_locks_ = false;
  local_ = {};
  released_.clear();
  delegations_.clear();
  for (Request* request : requests_) request->listed_as.reset();
  unlocked_.notify_all();
}

bool LockManager::observe(const LockTable& table, std::uint64_t record) {
  monitor_.keep_only(table);
  const std::lock_guard lock(mutex_);
  table_ = table;
  record_ = record;
  if (std::ranges::count(table, id_, &LockHolder::id) > 0) {
    is_listed_ = true;
    for (const Delegation& delegation : std::vector(delegations_)) {
      if (!conflicts_with(delegation.range, 0).empty()) note_contention(delegation.range);
    }
    return false;
  }
  if (!is_listed_) return false;
  const bool is_fenced = relies_on_locks_;
  retire();
  return is_fenced;
}

void LockManager::tend() {
  Guard lock(mutex_);
  if (id_ == 0 && retired_ids_.empty()) return;
  const bool was_idle = is_idle();
  const std::uint64_t grants = grants_;
  lock.unlock();
  try {
    connection_.refresh();
  } catch (const Error& error) {
    lock.lock();
    if (!unreadable_since_) unreadable_since_ = context_.runtime.now();
    if (dynamic_cast<const FileError*>(&error) == nullptr) throw;
    // The container has been destroyed, and the table with it.
    retire();
    const std::set<std::uint64_t> retired = retired_ids_;
    lock.unlock();
    return remove_heartbeats(retired);
  }

  lock.lock();
  unreadable_since_.reset();
  const Instant now = context_.runtime.now();
  if (was_idle && grants == grants_) relies_on_locks_ = false;
  std::erase_if(delegations_, [&](const Delegation& delegation) {
    return now - delegation.used > quiet_period && !local_.is_locked(delegation.range.file);
  });
  if (is_idle() && !relies_on_locks_ && now - active_at_ > quiet_period) retire();
  const bool sweeps = id_ != 0 && now - swept_at_ >= sweep_interval;
  const LockTable table = sweeps ? table_ : LockTable();
  if (sweeps) swept_at_ = now;
  lock.unlock();
  // First by itself, so that a recall is answered even if commits fail.
  publish_changes();
  finish_releases();
  // A dead holder that is in nobody's way would otherwise be in every record for ever.
  if (sweeps) fence(monitor_.long_dead(table));
}

void LockManager::leave_if_idle() {
  finish_releases();
  Guard lock(mutex_);
  if (id_ == 0 || !is_idle()) return;
  const std::uint64_t grants = grants_;
  lock.unlock();
  connection_.refresh();
  lock.lock();
  if (is_idle() && grants == grants_) retire();
  lock.unlock();
  publish_changes();
}

void LockManager::forfeit() {
  const std::lock_guard lock(mutex_);
  retire();
}

void LockManager::close() {
  tender_.reset();
  heartbeat_.reset();
  forfeit();
  publish_changes();
}

}  // namespace railyard::fs
