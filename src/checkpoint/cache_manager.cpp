#include "checkpoint/cache_manager.hpp"

#include <algorithm>
#include <ranges>

#include "base/error.hpp"
#include "base/text.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/replaced.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::uint64_t still_running = 1;
constexpr std::uint64_t saw_the_commit = 2;

// Throws if the files have changed. A checkpoint that was still being written is also invalidated,
// so that no later run restarts from it or flushes it.
void require_as_completed(const Baseline& baseline, const Dataset& dataset, const Shelf& shelf,
                          const Context& context) {
  const Change change = baseline.find_change(context);
  if (!change) return;
  if (dataset.is_checkpoint() && change.kind != Change::Kind::removed) shelf.condemn();
  fail_changed(change.path);
}

}  // namespace

void cancel_transfers_of(Container& container, const std::string& id) {
  if (!container.open()) return;
  for (const Reservation& open : std::vector(container.transfers())) {
    if (open.origin == id && !container.cancel(open)) container.discard(open);
  }
}

void Holdings::start_flush(Held& held) {
  held.state = State::flushing;
  const Level& level = levels_[held.dataset.level];
  const Seat& seat = level.seat;
  if (!seat.flushes) return;
  const std::uint64_t limit = divide_up(options_.flush_bytes_per_second, seat.all_flushers);
  held.flush = std::make_shared<Flush>();
  held.progress = 0;
  held.end = flusher_.post([this, &level, &seat, limit, dataset = held.dataset, flush = held.flush,
                            baseline = held.baseline,
                            part = held.dataset.part_of_rank[peers_.rank()]] {
    const std::stop_callback forward(flusher_.stop_token(), [&] { flush->stop.request_stop(); });
    throw_if_stopped(flush->stop.get_token());
    Visit visit(site_, flush->stop.get_token(), &flush->tally);
    const Shelf shelf(level.cache.folder_of(dataset), visit.context());
    Delivery::Setup setup{dataset, &shelf, part, seat.flusher_place, seat.cache_flushers, limit};
    setup.defers_keep = true;
    if (baseline)
      setup.check_source = [&] {
        require_as_completed(*baseline, dataset, shelf, visit.context());
      };
    const auto end =
        Delivery::run(visit.container(), setup, visit.context(), [](Delivery& delivery) {
          delivery.deliver_own();
          delivery.try_to_conclude();
        });
    if (end != Delivery::End::unfinished) shelf.note_saved();
    visit.context().buffers.trim();
    return end;
  });
}

void Holdings::look_at(Held& held, bool wait) {
  if (held.state != State::flushing) return;
  std::uint64_t own = 0;
  if (held.end.valid() && !wait && !is_ready(held.end)) {
    own = still_running;
  } else if (held.end.valid()) {
    try {
      if (held.end.get() != Delivery::End::unfinished) own = saw_the_commit;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): all ranks hear of it below.
    }
  }
  const std::uint64_t all = peers_.unite(own);
  if ((all & still_running) != 0) return;
  if ((all & saw_the_commit) != 0) {
    held.state = State::flushed;
    const Level& level = levels_[held.dataset.level];
    if (level.seat.keeps_cache()) Shelf(level.cache.folder_of(held.dataset), context_).note_saved();
    is_keep_due_ = true;
    if (peers_.leads()) std::ranges::copy(evicted_unflushed_, std::back_inserter(to_cancel_));
    evicted_unflushed_.clear();
    return;
  }
  held.state = State::failed;
  try {
    peers_.together([&] {
      if (held.end.valid()) held.end.get();
    });
    fail(ErrorKind::conflict, "its transfer was cancelled");
  } catch (const Error& error) {
    held.failure.emplace(
        error.kind(),
        printable(fmt::format("{} is still only in the cache, where railyard scavenge finds it: {}",
                              held.dataset.name(), error.what())));
  }
}

void Holdings::look_at_all() {
  for (Held& held : held_) look_at(held, false);
  excuse_outdone();
}

// A checkpoint's failed flush no longer matters once a later checkpoint is in the container.
void Holdings::excuse_outdone() {
  for (Held& held : held_) {
    if (held.state != State::failed || held.dataset.is_output ||
        !has_successor(held, [](const Held& newer) { return newer.state == State::flushed; })) {
      continue;
    }
    if (peers_.leads()) {
      context_.notify(fmt::format("{} could not be flushed, but a later checkpoint has been",
                                  held.dataset.name()));
    }
    held.state = State::resting;
    held.failure.reset();
  }
}

// Call this only after the committed checkpoints have been seen unchanged: a checkpoint that the
// application was still writing must not push out an older one. Pruning is queued on the flush
// thread, so it runs before the next flush commits.
void Holdings::tidy_container(bool wait) {
  if (std::exchange(is_keep_due_, false) && peers_.leads()) {
    tidying_ = flusher_.post([this, ids = std::exchange(to_cancel_, {})] {
      Visit visit(site_, flusher_.stop_token());
      try_to(visit.context(), "remove old checkpoints", [&] {
        Container& container = visit.container();
        if (!container.open()) return;
        for (const std::string& id : ids) cancel_transfers_of(container, id);
        retire(container, replaced_checkpoints());
        if (options_.keep > 0) retire(container, beyond_newest_checkpoints(options_.keep));
        enforce_keep(container);
        free_retired(container);
      });
    });
  }
  if (!wait) return;
  peers_.together([&] {
    if (tidying_.valid()) tidying_.wait();
  });
}

void Holdings::add(Held added) {
  look_at_all();
  tidy_container(false);
  for (Held& held : held_) {
    if (held.state != State::failed) continue;
    if (peers_.leads())
      context_.notify(fmt::format("flushing again; {}", held.failure.value().what()));
    start_flush(held);
  }
  const auto place = std::ranges::upper_bound(held_, added.dataset.age(), {},
                                              [](const Held& held) { return held.dataset.age(); });
  Held& held = *held_.insert(place, std::move(added));
  if (held.dataset.is_due) start_flush(held);
}

void Holdings::add_written(const Dataset& dataset, std::shared_ptr<const Baseline> baseline) {
  const Level& level = levels_[dataset.level];
  const std::vector<ParitySet>& sets = level.seat.sets;
  add({.dataset = dataset,
       .protection = sets.empty() || level.options.bypass ? 0 : sets.front().code.parity_cells,
       .is_new = true,
       .baseline = std::move(baseline)});
  make_way(dataset);
}

void Holdings::add_recovered(const Dataset& dataset) {
  const Level& level = levels_[dataset.level];
  const Shelf shelf(level.cache.folder_of(dataset), context_);
  const auto protection = peers_.announce<std::uint32_t>([&] {
    const auto sets = shelf.manifest(dataset, 0).value_or(Manifest{}).memberships;
    return sets.empty() ? 0 : sets.front().set.code.parity_cells;
  });
  peers_.together([&] {
    if (level.seat.keeps_cache()) space_.use(shelf.folder());
  });
  add({.dataset = dataset, .protection = protection});
}

void Holdings::note_committed(const Dataset& dataset, std::shared_ptr<const Baseline> baseline) {
  committed_ = {.dataset = dataset, .baseline = std::move(baseline), .state = State::flushed};
  is_keep_due_ = true;
  make_way(dataset);
}

std::optional<std::string> Holdings::release(const std::string& id) {
  const auto held =
      std::ranges::find(held_, id, [](const Held& other) { return other.dataset.id; });
  if (held->flush) held->flush->stop.request_stop();
  if (unconfirmed_ && unconfirmed_->id == id) unconfirmed_.reset();
  const Level& level = levels_[held->dataset.level];
  const std::string folder = level.cache.folder_of(held->dataset);
  held_.erase(held);
  return level.seat.keeps_cache() ? std::optional(folder) : std::nullopt;
}

void Holdings::pass_over(const std::string& id) {
  const auto held =
      std::ranges::find(held_, id, [](const Held& other) { return other.dataset.id; });
  if (held == held_.end() || held->state != State::resting) return;
  const Dataset dataset = held->dataset;
  if (const auto folder = release(id)) space_.inherit(*folder, dataset);
}

// An empty checkpoint is no successor to one with bytes, so both may be flushed.
void Holdings::flush_newest_checkpoint() {
  for (Held& held : held_) {
    if (held.dataset.is_checkpoint() && !held.is_outdone && held.state == State::resting &&
        !has_successor(held, [](const Held&) { return true; })) {
      start_flush(held);
    }
  }
}

void Holdings::await_flushes() {
  look_at_all();
  for (Held& held : held_) {
    if (held.state == State::failed) start_flush(held);
  }
  // Eviction may start another flush.
  do {
    for (Held& held : held_) look_at(held, true);
    excuse_outdone();
    if (std::ranges::count(held_, State::failed, &Held::state) > 0) require_unchanged();
    evict();
  } while (std::ranges::count(held_, State::flushing, &Held::state) > 0);
  for (const Held& held : held_) {
    if (held.state == State::failed) throw Error(held.failure.value());
  }
}

void Holdings::wait() {
  require_unchanged();
  await_flushes();
  require_unchanged();
  tidy_container(true);
}

void Holdings::stop_watching(const Selection& is_chosen) {
  if (committed_ && is_chosen(committed_->dataset)) committed_.reset();
  if (unconfirmed_ && is_chosen(*unconfirmed_)) unconfirmed_.reset();
}

void Holdings::discard(const Selection& is_chosen) {
  stop_watching(is_chosen);
  for (Held& held : held_) {
    if (is_chosen(held.dataset)) look_at(held, true);
  }
  tidy_container(true);
  for (const Held& held : std::vector(held_)) {
    if (!is_chosen(held.dataset)) continue;
    if (const auto folder = release(held.dataset.id)) space_.remove(*folder);
  }
  peers_.together([&] {
    for (const Level& level : levels_) {
      if (!level.seat.keeps_cache()) continue;
      for (const Cache::Found& shelf : level.cache.survey(context_)) {
        if (shelf.dataset && is_chosen(*shelf.dataset)) space_.remove(shelf.folder);
      }
    }
    space_.finish();
  });
}

}  // namespace railyard::checkpoint
