#include "checkpoint/flush_session.hpp"

#include <algorithm>
#include <ranges>

#include "base/error.hpp"
#include "checkpoint/file_assignment.hpp"
#include "cluster/stall_detector.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/index_merge.hpp"
#include "container/format/layout.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/links.hpp"
#include "container/ops/replaced.hpp"
#include "container/ops/saving.hpp"
#include "io/parallel.hpp"
#include "transfer/shared_plan.hpp"
#include "transfer/work.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Duration pulse_interval = 400ms;
constexpr Duration wait_for_a_reservation = 2s;
constexpr Duration first_look = 10ms;
// A job flushes one dataset at a time, so only the last few versions can be unpublished.
constexpr std::size_t most_unpublished = 8;

std::string team_of(std::uint32_t part) { return fmt::format("part-{}", part); }

// Waits briefly for another worker to begin the dataset's transfer. Returns whether the transfer
// exists, or is no longer needed.
bool await_reservation(Container& container, const Dataset& dataset, const Context& context) {
  for (Duration pause = first_look;; pause *= 2) {
    if (container.open() &&
        (std::ranges::count(container.transfers(), dataset.attempt, &Reservation::plan) > 0 ||
         is_settled(container, dataset))) {
      return true;
    }
    if (pause > wait_for_a_reservation / 2) return false;
    context.runtime.sleep(pause, context.stop);
  }
}

}  // namespace

Delivery::Delivery(const Container& container, const Container::Grant& grant, const Setup& setup,
                   Context& context)
    : Coworkers(container.store(), layout::work_of(grant.transfer.id),
                static_cast<std::uint32_t>(context.runtime.random() % Claims::leisurely) |
                    (setup.bytes_per_second > 0 ? Claims::leisurely : 0),
                context),
      setup_(setup),
      transfer_(grant.transfer),
      resumed_(grant.resumed),
      container_(std::make_shared<Container>(container)) {}

Delivery::End Delivery::run(Container& container, const Setup& setup, Context& context,
                            const Work& work) {
  const Dataset& dataset = setup.dataset;
  // The first flusher of part 0 goes ahead, so that thousands of nodes do not race for one record.
  if (setup.size > 0 && (setup.part > 0U || setup.place > 0))
    await_reservation(container, dataset, context);

  for (int starts = 0;; ++starts) {
    container.open_or_create();
    const auto grant = container.reserve_dataset(dataset.reservation());
    if (!grant) return End::committed_before;
    if (!grant->resumed) {
      container.store().put_note(layout::work_of(grant->transfer.id) + "dataset",
                                 to_frame(encode(dataset)));
    }
    Delivery delivery(container, *grant, setup, context);
    const std::optional<Error> error = delivery.attempt(work);
    if (error &&
        (error->kind() == ErrorKind::unavailable ? !delivery.has_lost_work()
                                                 : context.stop.token().stop_requested())) {
      throw Error(*error);
    }

    const Reservation& transfer = grant->transfer;
    container.open();
    if (error && container.is_open(transfer) &&
        (delivery.has_lost_work() || is_settled(container, dataset))) {
      container.cancel(transfer);
    }
    if (container.is_open(transfer)) {
      if (error) throw Error(*error);
      return End::unfinished;
    }
    const auto version = container.outcome_of(transfer);
    if (version && delivery.committed_here_) publish(container, *version, setup.defers_keep);
    try_to(context, "tidy up after a flush", [&] {
      if (version) return discard_work(container.store(), delivery.folder());
      despite_others([&] { container.discard(transfer); });
      delivery.trail_.remove_files(container.store(), transfer, context.runtime);
    });
    if (version) return End::committed;
    if (delivery.has_lost_work() && error && starts == most_fresh_starts) throw Error(*error);
    // A transfer that a user has cancelled stays cancelled, unless another worker has begun anew.
    if (!delivery.has_lost_work() && !await_reservation(container, dataset, context)) {
      throw container.cancellation_of(transfer);
    }
  }
}

std::optional<Error> Delivery::attempt(const Work& work) {
  StopScope scope(context());
  const auto pulse = context().runtime.start([&](const std::stop_token& stop) {
    std::optional<std::string> seen;
    Stillness stillness(context());
    for (Duration pause = 50ms;; pause = std::min(2 * pause, pulse_interval)) {
      context().runtime.sleep(pause, stop);
      try {
        if (!is_open()) return is_leading() ? void() : scope.stop();
        if (claims().holds_any()) claims().beat();
        if (setup_.part && !stillness.is_hung()) keep_fresh(sign_of_life(*setup_.part), seen);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the work will meet the same fault.
      }
    }
  });
  return error_of([&] { work(*this); });
}

void Delivery::keep_fresh(const std::string& key, std::optional<std::string>& seen) {
  const auto note = store().get(key);
  if (std::exchange(seen, note) == note)
    store().put_note(key, seen.emplace(context().runtime.random_id()));
}

std::string Delivery::sign_of_life(std::uint32_t part) const {
  return fmt::format("{}alive/{}", folder(), part);
}

std::shared_ptr<const Container> Delivery::container() const {
  const std::lock_guard lock(mutex_);
  return container_;
}

bool Delivery::is_open() {
  const Instant asked = context().runtime.now();
  const auto fresh = std::make_shared<Container>(*container());
  fresh->open();
  if (fresh->is_open(transfer_)) looked_at(asked);
  const std::lock_guard lock(mutex_);
  container_ = fresh;
  return fresh->is_open(transfer_);
}

void Delivery::confirm() {
  if (!is_open()) fail_cancelled();
}

void Delivery::deliver(std::uint32_t part, Store& source,
                       const std::function<std::vector<Share>()>& shares) {
  if (index_of(part)) return;
  const Team team{*this, team_of(part), setup_.place, part == setup_.part ? setup_.size : 0};
  const Sources sources{&source};
  IndexLedger ledger(store(), {transfer_, 0, part}, context().runtime);
  const auto transfer_of = [&](const Plan& plan) {
    return Transfer{plan,         sources,  store(), ledger, folder() + team.name + '/',
                    transfer_.id, resumed_, false,   &team,  setup_.bytes_per_second};
  };
  const auto head = agree_on<Plan::Head>(team.task("plan"), [&] {
    Plan plan(any_remote(store().with_targets()), context().tally);
    plan_shares(plan, shares(), source, Shelf::files, context());
    publish_plan(plan, *this);
    return plan.head();
  });
  const auto plan =
      trail_.follow(published_plan(head, *this), store(), transfer_, part, context().tally);
  const Transfer transfer = transfer_of(*plan);
  // Scavengers may start long after the job, so they repeat this step under another task name.
  once(team.task(setup_.size > 0 ? "ready" : "audited"), [&] {
    take_inventory(store(), transfer_, *plan, part, context().runtime);
    prepare_work(transfer, context());
    return "";
  });
  run_transfer(transfer, context());
  if (part == setup_.part && setup_.check_source) setup_.check_source();
  indexes_[part] = agree_on<ShardRef>(team.task("index"),
                                      [&] { return ledger.finish(summary_of_work(transfer)); });
}

void Delivery::deliver_own() {
  if (!setup_.part) return;
  const Shelf& shelf = *setup_.shelf;
  deliver(*setup_.part, shelf.store(), [&] {
    std::vector<Share> shares;
    for (const Rank rank : setup_.dataset.ranks_of(setup_.part.value())) {
      auto manifest = shelf.manifest(setup_.dataset, rank);
      if (!manifest)
        fail_damaged(shelf.folder(), fmt::format("it lacks the list of rank {}'s files", rank));
      shares.push_back(std::move(manifest->share));
    }
    return shares;
  });
}

std::optional<ShardRef> Delivery::index_of(std::uint32_t part) {
  if (!indexes_.contains(part)) {
    const auto result = result_of(Team{*this, team_of(part)}.task("index"));
    if (!result) return std::nullopt;
    indexes_[part] = decode<ShardRef>(*result, store().locate(folder()));
  }
  return indexes_[part];
}

bool Delivery::try_to_conclude() {
  const std::uint32_t parts = setup_.dataset.parts;
  for (std::uint32_t step = 1; step <= parts; ++step) {
    if (!index_of((setup_.part.value_or(0) + step) % parts)) return false;
  }
  for (const Instant began = context().runtime.now(); is_open(); pause(began)) {
    if (const auto claim = claims().take("conclusion")) commit();
    if (committed_here_) break;
  }
  return true;
}

void Delivery::commit() {
  std::vector<NodeTree> parts;
  for (const auto& [part, index] : indexes_)
    parts.push_back({fmt::format("cache {}", part), index});
  Reservation whole = transfer_;
  whole.nodes = setup_.dataset.parts;
  const VersionRecord version = unite(store(), whole, parts, context().runtime);
  promise_links(store(), version, setup_.shelf != nullptr && setup_.shelf->is_noted_routed());
  // Keeps the heartbeat task from stopping this session when it sees the commit.
  const Leading leading(*this);
  Container(*container()).commit(version, true);
  committed_here_ = true;
}

void publish(Container& container, const VersionRecord& version, bool defers_keep) {
  const Context& context = container.context();
  try_to(context, "tidy up after the commit", [&] { container.leave_hint(); });
  try {
    make_links(container, version);
  } catch (const Error& error) {
    context.notify(fmt::format("{} is committed, but not all its paths lead to it: {}",
                               version.transfer.name, error.what()));
  }
  try_to(context, "free old checkpoints", [&] {
    sweep_version(container.store(), version);
    if (!defers_keep) {
      retire(container, replaced_checkpoints());
      enforce_keep(container);
    }
    free_retired(container);
  });
}

void finish_publishing(Container& container, const std::vector<VersionRecord>& versions) {
  for (const VersionRecord& version :
       versions | std::views::reverse | std::views::take(most_unpublished)) {
    if (!are_links_due(container.store(), version)) continue;
    container.confirm();
    publish(container, version);
  }
}

bool is_settled(const Container& container, const Dataset& dataset) {
  bool settled = false;
  container.consult([&](const Record&, Catalogue& catalogue) {
    const auto holder = catalogue.by_name(version_name_for(dataset.name()));
    settled = catalogue.has_dataset(dataset.id) ||
              (holder && is_later(holder->transfer, dataset.reservation()));
  });
  return settled;
}

std::uint64_t newest_restart_point(const Container& container) {
  const auto newest = container.find("");
  if (newest && is_restartable(newest->transfer)) return newest->transfer.sequence;
  std::uint64_t sequence = 0;
  for (const VersionRecord& version : container.versions()) {
    if (is_restartable(version.transfer)) sequence = version.transfer.sequence;
  }
  return sequence;
}

}  // namespace railyard::checkpoint
