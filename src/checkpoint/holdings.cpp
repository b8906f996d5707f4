#include "checkpoint/holdings.hpp"

#include <algorithm>
#include <ranges>

#include "base/error.hpp"
#include "base/text.hpp"
#include "container/prune.hpp"

namespace railyard::checkpoint {
namespace {

// For the node's other ranks, which are still on their way out of the collective call.
constexpr Duration head_start = 20ms;

constexpr std::uint64_t still_running = 1;
constexpr std::uint64_t saw_the_commit = 2;
constexpr std::uint64_t has_failed = 4;

}  // namespace

void keep_newest(Container& container, std::uint32_t count) {
  if (count == 0) return;
  try_to(container.context(), "remove old checkpoints", [&] {
    retire(container, beyond_newest_checkpoints(count));
    free_retired(container);
  });
}

void Holdings::start_flush(Held& held) {
  held.state = State::flushing;
  const Level& level = levels_[held.dataset.level];
  const Seat& seat = level.seat;
  if (!seat.flushes) return;
  const std::uint64_t limit = divide_up(options_.flush_bytes_per_second, seat.all_flushers);
  held.flush = flusher_.post([this, &level, &seat, limit, dataset = held.dataset,
                              part = held.dataset.part_of_rank[peers_.rank()]] {
    Visit visit(site_, flusher_.stop_token());
    const Shelf shelf(level.cache.folder_of(dataset), visit.context());
    const Delivery::Setup setup{dataset, &shelf, part, seat.flusher_place, seat.cache_flushers,
                                limit};
    const auto end =
        Delivery::run(visit.container(), setup, visit.context(), [](Delivery& delivery) {
          delivery.deliver_own();
          delivery.try_to_conclude();
        });
    if (end == Delivery::End::committed && seat.flusher_place == 0)
      keep_newest(visit.container(), options_.keep);
    visit.context().buffers.trim();
    return end;
  });
}

void Holdings::look_at(Held& held, bool wait) {
  if (held.state != State::flushing) return;
  std::uint64_t own = 0;
  if (held.flush.valid() && !wait && !is_ready(held.flush)) {
    own = still_running;
  } else if (held.flush.valid()) {
    try {
      if (held.flush.get() != Delivery::End::unfinished) own = saw_the_commit;
    } catch (const std::exception&) {
      own = has_failed;
    }
  }
  const std::uint64_t all = peers_.unite(own);
  if ((all & still_running) != 0) return;
  held.state = (all & saw_the_commit) != 0 ? State::flushed : State::failed;
  if (held.state == State::flushed) return;
  try {
    peers_.together([&] {
      if (held.flush.valid()) held.flush.get();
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

// Nobody would restart from a checkpoint once a later one is in the container.
void Holdings::excuse_outdone() {
  bool outdone = false;
  for (Held& held : held_ | std::views::reverse) {
    if (outdone && held.state == State::failed && !held.dataset.is_output) {
      if (peers_.leads())
        context_.notify(fmt::format("{} could not be flushed, but a later checkpoint has been",
                                    held.dataset.name()));
      held.state = State::resting;
    }
    outdone = outdone || (held.state == State::flushed && held.dataset.is_checkpoint());
  }
}

bool Holdings::is_surplus(const Held& held) const {
  const Level& level = levels_[held.dataset.level];
  if (!held.dataset.is_checkpoint() || held.is_outdone ||
      (level.options.bypass && held.dataset.is_due))
    return true;
  const auto newer = std::count_if(&held + 1, held_.data() + held_.size(), [&](const Held& other) {
    return other.dataset.is_checkpoint() && levels_[other.dataset.level].store_id == level.store_id;
  });
  return newer >= std::max(level.options.cache_size, 1U);
}

void Holdings::evict() {
  for (auto held = held_.begin(); held != held_.end();) {
    const bool is_owed = held->state == State::flushing || held->state == State::failed;
    if (is_owed || !is_surplus(*held)) {
      ++held;
      continue;
    }
    const Level& level = levels_[held->dataset.level];
    if (level.seat.keeps_cache()) {
      const std::string folder = level.cache.folder_of(held->dataset);
      const bool leaves_parity = held->is_new && !level.seat.sets.empty() &&
                                 !level.options.bypass &&
                                 stripped_.try_emplace(held->dataset.level, folder).second;
      remove(folder, leaves_parity ? &Shelf::strip : &Shelf::remove);
    }
    held = held_.erase(held);
  }
}

void Holdings::remove(const std::string& folder, void (Shelf::*removal)() const) {
  try_to(context_, "free the cache", [&] { Shelf(folder, context_).condemn(); });
  removal_ = remover_.post([this, folder, removal, start = context_.runtime.now() + head_start] {
    context_.runtime.sleep(std::max<Duration>(start - context_.runtime.now(), 0s), {});
    try_to(context_, "free the cache", [&] { (Shelf(folder, context_).*removal)(); });
  });
}

void Holdings::await_removals() const {
  if (removal_.valid()) removal_.wait();
}

void Holdings::free_evicted() {
  for (const auto& [level, folder] : std::exchange(stripped_, {})) remove(folder);
  await_removals();
}

void Holdings::add(const Dataset& dataset, bool is_new) {
  look_at_all();
  for (Held& held : held_) {
    if (held.state != State::failed) continue;
    if (peers_.leads())
      context_.notify(fmt::format("flushing again; {}", held.failure.value().what()));
    start_flush(held);
  }
  const auto place = std::ranges::upper_bound(held_, dataset.age(), {},
                                              [](const Held& held) { return held.dataset.age(); });
  Held& held = *held_.insert(place, {dataset, is_new});
  if (dataset.is_due) start_flush(held);
  spare(dataset);
  if (is_new) make_way(dataset);
}

void Holdings::note_committed(const Dataset& dataset) {
  for (Held& held : held_) held.is_outdone = held.is_outdone || dataset.is_checkpoint();
  make_way(dataset);
}

void Holdings::pass_over(const std::string& id) {
  const auto held =
      std::ranges::find(held_, id, [](const Held& other) { return other.dataset.id; });
  if (held == held_.end() || held->state != State::resting) return;
  const Level& level = levels_[held->dataset.level];
  if (level.seat.keeps_cache()) inherit(level.cache.folder_of(held->dataset));
  held_.erase(held);
}

void Holdings::make_way(const Dataset& successor) {
  if (successor.is_checkpoint()) {
    // Another level may protect its checkpoints better than this one does.
    const Level& level = levels_[successor.level];
    for (const std::string& folder : std::exchange(inherited_, {})) {
      level.options.bypass || folder.starts_with(level.cache.folder()) ? remove(folder)
                                                                       : inherit(folder);
    }
  }
  evict();
}

void Holdings::flush_newest_checkpoint() {
  const auto newest = std::find_if(held_.rbegin(), held_.rend(), [](const Held& held) {
    return held.dataset.is_checkpoint() && !held.is_outdone;
  });
  if (newest != held_.rend() && newest->state == State::resting) start_flush(*newest);
}

void Holdings::make_room(const Dataset& next) {
  const std::uint32_t level = next.level;
  // One more than the cache's size may be there: the last complete one's forerunner, or an output.
  std::size_t surplus = std::ranges::count_if(
      held_, [&](const Held& held) { return held.dataset.level == level && is_surplus(held); });
  for (Held& held : held_) {
    const bool in_the_way = held.dataset.level == level && is_surplus(held) && surplus-- > 1;
    // A store that is away must not stop the checkpoints.
    look_at(held, in_the_way && !held.failure);
  }
  evict();
  await_removals();
  if (const auto left = stripped_.extract(level)) {
    const Shelf stripped(left.mapped(), context_);
    Shelf(levels_[level].cache.folder_of(next), context_).take_parity_files(stripped);
    try_to(context_, "free the cache", [&] { stripped.remove(); });
  }
}

void Holdings::wait() {
  look_at_all();
  for (Held& held : held_) {
    if (held.state == State::failed) start_flush(held);
  }
  for (Held& held : held_) look_at(held, true);
  excuse_outdone();
  evict();
  for (const Held& held : held_) {
    if (held.state == State::failed) throw Error(held.failure.value());
  }
}

void Holdings::flush(const std::function<bool(const Dataset&)>& is_chosen) {
  for (Held& held : held_) {
    if (is_chosen(held.dataset) && held.state == State::resting) start_flush(held);
  }
  wait();
}

void Holdings::discard(const std::function<bool(const Dataset&)>& is_chosen) {
  for (Held& held : held_) {
    if (is_chosen(held.dataset)) look_at(held, true);
  }
  std::erase_if(held_, [&](const Held& held) { return is_chosen(held.dataset); });
  peers_.together([&] {
    for (const Level& level : levels_) {
      if (!level.seat.keeps_cache()) continue;
      for (const Cache::Found& shelf : level.cache.survey(context_)) {
        if (shelf.dataset && is_chosen(*shelf.dataset)) Shelf(shelf.folder, context_).remove();
      }
    }
  });
}

}  // namespace railyard::checkpoint
