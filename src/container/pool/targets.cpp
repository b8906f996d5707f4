#include "container/pool/targets.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "io/parallel.hpp"
#include "store/unavailable_store.hpp"

namespace railyard {
namespace {

constexpr Duration target_probe_interval = 2s;
constexpr Duration max_quick_probe = 500ms;

std::string describe_absence(std::uint32_t number, const PoolTarget& place,
                             std::string_view cause) {
  return printable(
      fmt::format("target {} of the pool, {}, is disabled: {}", number, place.location, cause));
}

}  // namespace

Targets::Targets(EngineHandle& engine, Pool pool, std::string label)
    : engine_(engine),
      label_(std::move(label)),
      pool_(std::move(pool)),
      states_(pool_.targets.size()) {
  probe_all();
}

std::vector<Store*> Targets::current() {
  // While one caller probes, the others make do with what is known.
  const std::unique_lock probe_lock(probing_, std::try_to_lock);
  if (probe_lock && !states_.empty() &&
      engine_.context().runtime.now() - probed_ >= target_probe_interval) {
    try {
      // Only the holder of `probing_` changes `pool_`, so reading it needs no `mutex_` here.
      if (auto changed = pool_if_changed(engine_, pool_)) {
        const std::lock_guard lock(mutex_);
        pool_ = std::move(*changed);
      }
    } catch (const Error& error) {
      // Go on without the pool's log: reads need only the targets.
      if (error.kind() == ErrorKind::cancelled) throw;
    }
    probe_all();
  }
  return known();
}

std::vector<Store*> Targets::known() const {
  const std::lock_guard lock(mutex_);
  std::vector<Store*> stores;
  stores.reserve(states_.size());
  for (const State& state : states_) stores.push_back(state.store);
  return stores;
}

Targets::State Targets::state_of(std::uint32_t number) const {
  const std::lock_guard lock(mutex_);
  State state = states_.at(number - 1);
  state.watch.reset();
  return state;
}

Store& Targets::for_writing(std::uint32_t number) {
  State state = state_of(number);
  if (!state.is_slow && (state.problem || marker_at(state.place) != state.marker)) {
    probe(number);
    state = state_of(number);
  }
  if (state.problem) {
    fail(ErrorKind::unavailable, "{}; bring it back, or run the command again to go without it",
         describe_absence(number, state.place, *state.problem));
  }
  return *state.store;
}

void Targets::require_still_mounted(std::uint32_t number, const Store& written) {
  if (!written.traits().file_system || &for_writing(number) == &written) return;
  fail(ErrorKind::unavailable, "{} was away while it was written to; run the command again",
       written.url(""));
}

bool Targets::is_disabled(std::uint32_t number) {
  if (!state_of(number).problem) probe(number);
  return state_of(number).problem.has_value();
}

Fingerprint Targets::marker_at(const PoolTarget& place) const {
  if (!place.location.starts_with('/')) return {};
  try {
    const auto found = engine_.open({.path = place.location})->stat(Pool::marker, true);
    return found ? found->fingerprint : Fingerprint{};
  } catch (const Error&) {
    return {};
  }
}

void Targets::probe_all() {
  parallel_for(states_.size(), states_.size(), [&](std::size_t index) {
    const auto number = static_cast<std::uint32_t>(index + 1);
    const State state = state_of(number);
    state.is_slow&& state.place == pool_.targets[index] ? watch(number) : probe(number);
  });
  probed_ = engine_.context().runtime.now();
}

void Targets::probe(std::uint32_t number) {
  Runtime& runtime = engine_.context().runtime;
  std::unique_lock lock(mutex_);
  const Pool pool = pool_;
  lock.unlock();
  State found{.place = pool.targets[number - 1]};
  const Instant began = runtime.now();
  found.marker = marker_at(found.place);
  found.problem = probe_target(engine_, pool, number);
  found.is_slow = found.problem && runtime.now() - began > max_quick_probe;

  lock.lock();
  State& state = states_[number - 1];
  const bool was_disabled = state.problem.has_value();
  // A changed marker needs a new store too: the folder was refilled, and the old store has the old
  // folders open.
  if (state.store != nullptr && was_disabled == found.problem.has_value() &&
      state.place == found.place && (was_disabled || state.marker == found.marker)) {
    found.store = state.store;
  } else if (found.problem) {
    const Error refusal(ErrorKind::damaged, describe_absence(number, found.place, *found.problem));
    stores_.push_back(
        std::make_unique<UnavailableStore>(found.place.location + '/' + label_, refusal));
    found.store = stores_.back().get();
  } else {
    found.store = stores_.emplace_back(open_target(engine_, pool, number, label_)).get();
  }
  found.store->has_timed_out = false;
  // The old state's watch task takes `mutex_`, so it must be destroyed outside the lock.
  const State before = std::exchange(state, found);
  lock.unlock();

  if (was_disabled == found.problem.has_value()) return;
  engine_.context().notify(found.problem
                               ? describe_absence(number, found.place, *found.problem)
                               : fmt::format("target {} of the pool, {}, is enabled again", number,
                                             found.place.location));
}

void Targets::watch(std::uint32_t number) {
  const std::lock_guard lock(mutex_);
  auto& task = states_[number - 1].watch;
  if (task) return;
  task = engine_.context().runtime.start([this, number, pool = pool_](const std::stop_token& stop) {
    // The task has an EngineHandle of its own, so that only its own stop token stops its requests.
    ProgressCounters counters;
    EngineHandle own(engine_.config(), counters, stop, [](std::string_view) {});
    while (probe_target(own, pool, number))
      own.context().runtime.sleep(target_probe_interval, stop);
    const std::lock_guard answered(mutex_);
    states_[number - 1].is_slow = false;
  });
}

void for_each_enabled_target(Store& store,
                             const std::function<void(Store&, std::uint32_t)>& visit) {
  const Stores stores = store.with_targets();
  parallel_for(stores.size(), store.traits().concurrency, [&](std::size_t number) {
    if (stores[number]->is_enabled()) visit(*stores[number], static_cast<std::uint32_t>(number));
  });
}

}  // namespace railyard
