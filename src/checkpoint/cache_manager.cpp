#include "checkpoint/cache_manager.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/cache_survey.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/replaced.hpp"
#include "io/operation.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::uint64_t still_running = 1;
constexpr std::uint64_t saw_the_commit = 2;

// Throws if the files have changed. A checkpoint that was still being written is also invalidated,
// so that no later run restarts from it or flushes it.
void require_as_completed(const Baseline& baseline, const Dataset& dataset,
                          const CachedDataset& cached, const Context& context) {
  const Change change = baseline.find_change(context);
  if (!change) return;
  if (dataset.is_checkpoint() && change.kind != Change::Kind::removed) cached.invalidate();
  fail_changed(change.path);
}

FlushSession::End run_flush(ContainerHandle& handle, const FlushSession::Setup& setup) {
  const std::string name = setup.dataset.name();
  const std::string container = handle.container_config().container.text();
  auto end = FlushSession::End::unfinished;
  run_logged(handle.context(),
             {.kind = "flush",
              .message = fmt::format("flush of {} to {}", name, container),
              .name = name,
              .details = {{"destination", container}}},
             [&](Event& event) {
               end = FlushSession::run(handle.container(), setup, handle.context(),
                                       [](FlushSession& session) {
                                         session.flush_own_part();
                                         session.try_commit();
                                       });
               event.details["state"] = end == FlushSession::End::unfinished ? "sent" : "durable";
             });
  return end;
}

}  // namespace

void cancel_transfers_of(Container& container, const std::string& id) {
  if (!container.open()) return;
  for (const PendingVersion& open : std::vector(container.transfers())) {
    if (open.origin == id && !container.cancel(open)) container.discard(open);
  }
}

std::vector<CacheManager::Entry>::iterator CacheManager::find(const std::string& id) {
  return std::ranges::find(entries_, id, [](const Entry& entry) { return entry.dataset.id; });
}

bool CacheManager::has_any(State state) const {
  return std::ranges::count(entries_, state, &Entry::state) > 0;
}

std::optional<std::string> CacheManager::managed_folder(const Dataset& dataset) const {
  const Level& level = levels_[dataset.level];
  return level.role.manages_cache() ? std::optional(level.cache.folder_of(dataset)) : std::nullopt;
}

void CacheManager::start_flush(Entry& entry) {
  entry.state = State::flushing;
  const Level& level = levels_[entry.dataset.level];
  const RankRole& role = level.role;
  if (!role.flushes) return;
  const std::uint64_t limit = divide_up(options_.flush_bytes_per_second, role.all_flushers);
  entry.flush = std::make_shared<Flush>();
  entry.moved_bytes = 0;
  entry.end = flusher_.post([this, &level, &role, limit, dataset = entry.dataset,
                             flush = entry.flush, baseline = entry.baseline,
                             marking = entry.marking, outcome = entry.outcome,
                             part = entry.dataset.part_of_rank[peers_.rank()]] {
    const std::stop_callback forward(flusher_.stop_token(), [&] { flush->stop.request_stop(); });
    if (marking.valid()) marking.get();
    throw_if_stopped(flush->stop.get_token());
    ContainerHandle handle(handle_.container_config(), flush->stop.get_token(), &flush->progress);
    const CachedDataset cached(level.cache.folder_of(dataset), handle.context());
    FlushSession::Setup setup{dataset, &cached, part, role.flusher_index, role.cache_flushers,
                              limit};
    setup.defers_keep = true;
    setup.if_gone = IfGone::fail;
    if (baseline)
      setup.check_source = [&] {
        require_as_completed(*baseline, dataset, cached, handle.context());
      };
    const FlushSession::End end = run_flush(handle, setup);
    if (end != FlushSession::End::unfinished) cached.mark_saved();
    if (end == FlushSession::End::committed && outcome) outcome->set_durable();
    handle.context().buffers.trim();
    return end;
  });
}

void CacheManager::retry_failed_flushes() {
  for (Entry& entry : entries_) {
    if (entry.state == State::failed) start_flush(entry);
  }
}

void CacheManager::poll_flush(Entry& entry, bool wait) {
  if (entry.state != State::flushing) return;
  std::uint64_t own = 0;
  if (entry.end.valid() && !wait && !is_ready(entry.end)) {
    own = still_running;
  } else if (entry.end.valid()) {
    try {
      if (entry.end.get() != FlushSession::End::unfinished) own = saw_the_commit;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): all ranks hear of it below.
    }
  }
  const std::uint64_t all = peers_.allreduce_or(own);
  if ((all & still_running) != 0) return;
  if ((all & saw_the_commit) != 0) {
    entry.state = State::flushed;
    if (entry.outcome) entry.outcome->set_durable();
    if (const auto folder = managed_folder(entry.dataset))
      CachedDataset(*folder, context_).mark_saved();
    is_prune_pending_ = true;
    if (peers_.is_leader()) std::ranges::copy(evicted_unflushed_, std::back_inserter(to_cancel_));
    evicted_unflushed_.clear();
    return;
  }
  entry.state = State::failed;
  try {
    peers_.run_all([&] {
      if (entry.end.valid()) entry.end.get();
    });
    fail(ErrorKind::conflict, "its transfer was cancelled");
  } catch (const Error& error) {
    entry.failure.emplace(
        error.kind(),
        printable(fmt::format("{} is still only in the cache, where railyard scavenge finds it: {}",
                              entry.dataset.name(), error.what())));
    if (entry.outcome) entry.outcome->set_failure(*entry.failure);
  }
}

void CacheManager::poll_flushes() {
  for (Entry& entry : entries_) poll_flush(entry, false);
  clear_superseded_failures();
}

// A checkpoint's failed flush no longer matters once a later checkpoint is in the container.
void CacheManager::clear_superseded_failures() {
  for (Entry& entry : entries_) {
    if (entry.state != State::failed || entry.dataset.is_output ||
        !has_successor(entry, [](const Entry& newer) { return newer.state == State::flushed; })) {
      continue;
    }
    if (peers_.is_leader()) {
      context_.notify(fmt::format("{} could not be flushed, but a later checkpoint has been",
                                  entry.dataset.name()));
    }
    entry.state = State::idle;
    entry.failure.reset();
  }
}

// Call this only after the committed checkpoints have been seen unchanged: a checkpoint that the
// application was still writing must not push out an older one. Pruning is queued on the flush
// thread, so it runs before the next flush commits.
void CacheManager::prune_container(bool wait) {
  if (std::exchange(is_prune_pending_, false) && peers_.is_leader()) {
    pruning_ = flusher_.post([this, ids = std::exchange(to_cancel_, {})] {
      ContainerHandle handle(handle_.container_config(), flusher_.stop_token());
      best_effort(handle.context(), "remove old checkpoints", [&] {
        Container& container = handle.container();
        if (!container.open()) return;
        for (const std::string& id : ids) cancel_transfers_of(container, id);
        mark_deleted(container, replaced_checkpoints());
        // The last commit may have been an output, and a purge may have taken the newest
        // checkpoint.
        if (options_.keep > 0) {
          require_whole_survivor(container, beyond_newest_checkpoints(options_.keep));
          mark_deleted(container, beyond_newest_checkpoints(options_.keep));
        }
        enforce_keep(container, true);
        free_deleted(container);
      });
    });
  }
  if (!wait) return;
  peers_.run_all([&] {
    if (pruning_.valid()) pruning_.wait();
  });
}

void CacheManager::add(Entry added) {
  poll_flushes();
  prune_container(false);
  for (Entry& entry : entries_) {
    if (entry.state != State::failed) continue;
    if (peers_.is_leader())
      context_.notify(fmt::format("flushing again; {}", entry.failure.value().what()));
    start_flush(entry);
  }
  const auto place = std::ranges::upper_bound(
      entries_, added.dataset.age(), {}, [](const Entry& entry) { return entry.dataset.age(); });
  Entry& entry = *entries_.insert(place, std::move(added));
  if (entry.dataset.flush_required) start_flush(entry);
}

void CacheManager::add_written(Completed completed) {
  const Dataset& dataset = completed.dataset;
  add({.dataset = dataset,
       .protection = levels_[dataset.level].protection(),
       .is_new = true,
       .baseline = std::move(completed.baseline),
       .outcome = std::move(completed.outcome),
       .marking = std::move(completed.marking)});
  evict_superseded(dataset);
}

void CacheManager::add_recovered(const Dataset& dataset) {
  const Level& level = levels_[dataset.level];
  const CachedDataset cached(level.cache.folder_of(dataset), context_);
  const auto protection = peers_.broadcast<std::uint32_t>([&] {
    const auto sets = cached.manifest(dataset, 0).value_or(Manifest{}).memberships;
    return sets.empty() ? 0 : sets.front().set.code.parity_fragments;
  });
  peers_.run_all([&] {
    if (level.role.manages_cache()) space_.use(cached.folder());
  });
  add({.dataset = dataset, .protection = protection});
}

void CacheManager::add_committed(Completed completed) {
  committed_ = {.dataset = completed.dataset,
                .baseline = std::move(completed.baseline),
                .state = State::flushed};
  if (completed.outcome) completed.outcome->set_durable();
  is_prune_pending_ = true;
  evict_superseded(completed.dataset);
}

void CacheManager::drop_unprotected(const Dataset& dataset) {
  const bool has_flushed = find(dataset.id)->state != State::idle;
  if (const auto folder = release(dataset.id)) space_.abandon(*folder);
  if (has_flushed) withdraw(dataset);
}

std::optional<Dataset> CacheManager::find_by_name(std::string_view name) const {
  for (const Entry& entry : entries_ | std::views::reverse) {
    if (entry.dataset.name() == name) return entry.dataset;
  }
  return std::nullopt;
}

void CacheManager::flush(const std::string& id) {
  if (const auto entry = find(id); entry != entries_.end() && entry->state == State::idle)
    start_flush(*entry);
}

std::optional<std::string> CacheManager::release(const std::string& id) {
  const auto entry = find(id);
  if (entry->flush) entry->flush->stop.request_stop();
  if (unconfirmed_ && unconfirmed_->id == id) unconfirmed_.reset();
  auto folder = managed_folder(entry->dataset);
  entries_.erase(entry);  // `id` may belong to this entry, so it is not used after this.
  return folder;
}

void CacheManager::remove(const std::string& id) {
  if (const auto folder = release(id)) space_.remove(*folder);
}

void CacheManager::release_rejected(const std::string& id) {
  const auto entry = find(id);
  if (entry == entries_.end() || entry->state != State::idle) return;
  const Dataset dataset = entry->dataset;
  if (const auto folder = release(id)) space_.inherit(*folder, dataset);
}

// An empty checkpoint is no successor to one with bytes, so both may be flushed.
void CacheManager::flush_newest_checkpoint() {
  for (Entry& entry : entries_) {
    if (entry.dataset.is_checkpoint() && !entry.is_superseded && entry.state == State::idle &&
        !has_successor(entry, [](const Entry&) { return true; })) {
      start_flush(entry);
    }
  }
}

void CacheManager::await_flushes() {
  poll_flushes();
  retry_failed_flushes();
  // Eviction may start another flush.
  do {
    for (Entry& entry : entries_) poll_flush(entry, true);
    clear_superseded_failures();
    if (has_any(State::failed)) require_unchanged();
    evict();
  } while (has_any(State::flushing));
  for (Entry& entry : entries_) {
    if (entry.state != State::failed) continue;
    entry.is_failure_reported = true;
    throw Error(entry.failure.value());
  }
}

void CacheManager::wait() {
  require_unchanged();
  await_flushes();
  require_unchanged();
  prune_container(true);
}

void CacheManager::free_memory() {
  std::set<std::string> seen;
  for (const Level& level : levels_) {
    if (!level.role.manages_cache() || !level.cache.is_in_shared_memory() ||
        !seen.insert(level.cache.folder()).second)
      continue;
    std::vector<std::string> staying;
    for (const Cache::Found& cached : level.cache.list_datasets(context_)) {
      if (!cached.dataset) continue;
      const CachedDataset folder(cached.folder, context_);
      if (folder.is_marked_saved() && handle_.container().open() &&
          is_durable(handle_.container(), folder, *cached.dataset)) {
        space_.remove(cached.folder);
      } else {
        staying.push_back(cached.dataset->name());
      }
    }
    if (staying.empty() || !peers_.is_leader()) continue;
    context_.notify(fmt::format(
        "{} stays in memory with {}, which the container lacks; railyard cache list shows it",
        level.cache.folder(), join(staying, ", ")));
  }
}

void CacheManager::stop_watching(const Selection& is_chosen) {
  if (committed_ && is_chosen(committed_->dataset)) committed_.reset();
  if (unconfirmed_ && is_chosen(*unconfirmed_)) unconfirmed_.reset();
}

void CacheManager::discard(const Selection& is_chosen) {
  stop_watching(is_chosen);
  for (Entry& entry : entries_) {
    if (is_chosen(entry.dataset)) poll_flush(entry, true);
  }
  prune_container(true);
  for (const Entry& entry : std::vector(entries_)) {
    if (is_chosen(entry.dataset)) remove(entry.dataset.id);
  }
  peers_.run_all([&] {
    for (const Level& level : levels_) {
      if (!level.role.manages_cache()) continue;
      for (const Cache::Found& cached : level.cache.list_datasets(context_)) {
        if (cached.dataset && is_chosen(*cached.dataset)) space_.remove(cached.folder);
      }
    }
    space_.finish();
  });
}

}  // namespace railyard::checkpoint
