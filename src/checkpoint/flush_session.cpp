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
#include "container/ops/save_session.hpp"
#include "io/parallel.hpp"
#include "transfer/shared_plan.hpp"
#include "transfer/work.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Duration max_heartbeat_interval = 400ms;
constexpr Duration await_transfer_timeout = 2s;
constexpr Duration first_poll_interval = 10ms;
// A job flushes one dataset at a time, so only the last few versions can be unpublished.
constexpr std::size_t max_unpublished = 8;

std::string team_of(std::uint32_t part) { return fmt::format("part-{}", part); }

// Waits briefly for another worker to begin the dataset's transfer. Returns whether the transfer
// exists, or is no longer needed.
bool await_transfer(Container& container, const Dataset& dataset, const Context& context) {
  for (Duration pause = first_poll_interval;; pause *= 2) {
    if (container.open() &&
        (std::ranges::count(container.transfers(), dataset.attempt, &PendingVersion::plan) > 0 ||
         is_flushed_or_superseded(container, dataset))) {
      return true;
    }
    if (pause > await_transfer_timeout / 2) return false;
    context.runtime.sleep(pause, context.stop);
  }
}

}  // namespace

FlushSession::FlushSession(const Container& container, const Container::BeginResult& begun,
                           const Setup& setup, Context& context)
    : Coordinator(container.store(), layout::work_of(begun.transfer.id),
                  static_cast<std::uint32_t>(context.runtime.random() % Claims::throttled) |
                      (setup.bytes_per_second > 0 ? Claims::throttled : 0),
                  std::max(setup.dataset.parts, setup.team_size), context),
      setup_(setup),
      transfer_(begun.transfer),
      resumed_(begun.resumed),
      container_(std::make_shared<Container>(container)) {}

FlushSession::End FlushSession::run(Container& container, const Setup& setup, Context& context,
                                    const Work& work) {
  const Dataset& dataset = setup.dataset;
  // The first flusher of part 0 goes ahead, so that thousands of nodes do not race for one record.
  if (setup.team_size > 0 && (setup.part > 0U || setup.team_rank > 0))
    await_transfer(container, dataset, context);

  for (int starts = 0;; ++starts) {
    container.open_or_create();
    const auto begun = container.reserve_dataset(dataset.pending_version());
    if (!begun) return End::committed_before;
    if (!begun->resumed) {
      container.store().put_unsynced(layout::work_of(begun->transfer.id) + "dataset",
                                     to_frame(encode(dataset)));
    }
    FlushSession session(container, *begun, setup, context);
    const std::optional<Error> error = session.attempt(work);
    if (error &&
        (error->kind() == ErrorKind::unavailable ? !session.has_lost_work()
                                                 : context.stop.token().stop_requested())) {
      throw Error(*error);
    }

    const PendingVersion& transfer = begun->transfer;
    container.open();
    if (error && container.is_open(transfer) &&
        (session.has_lost_work() || is_flushed_or_superseded(container, dataset))) {
      container.cancel(transfer);
    }
    if (container.is_open(transfer)) {
      if (error) throw Error(*error);
      return End::unfinished;
    }
    const auto version = container.outcome_of(transfer);
    if (version && session.committed_here_) publish(container, *version, setup.defers_keep);
    best_effort(context, "tidy up after a flush", [&] {
      // The committer has seen every upload finished.
      if (version && session.committed_here_)
        return remove_tree(container.store(), session.folder());
      if (version) return discard_work(container.store(), session.folder());
      ignore_races([&] { container.discard(transfer); });
      session.written_files_.remove_files(container.store(), transfer, context.runtime);
    });
    if (version) return End::committed;
    if (session.has_lost_work() && error && starts == max_fresh_starts) throw Error(*error);
    // A transfer that a user has cancelled stays cancelled, unless another worker has begun anew.
    if (!session.has_lost_work() && !await_transfer(container, dataset, context)) {
      throw container.cancellation_of(transfer);
    }
  }
}

std::optional<Error> FlushSession::attempt(const Work& work) {
  StopScope scope(context());
  const auto heartbeat_task = context().runtime.start([&](const std::stop_token& stop) {
    std::optional<std::string> seen;
    StallDetector stall_detector(context());
    for (Duration pause = scaled(50ms);;
         pause = std::min(2 * pause, scaled(max_heartbeat_interval))) {
      context().runtime.sleep(pause, stop);
      try {
        if (!is_open()) return is_leading() ? void() : scope.stop();
        if (claims().holds_any()) claims().send_heartbeat();
        if (setup_.part && !stall_detector.is_hung())
          refresh_heartbeat(part_heartbeat_key(*setup_.part), seen);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the work will meet the same fault.
      }
    }
  });
  return error_of([&] { work(*this); });
}

void FlushSession::refresh_heartbeat(const std::string& key, std::optional<std::string>& seen) {
  const auto value = store().get(key);
  if (std::exchange(seen, value) == value)
    store().put_unsynced(key, seen.emplace(context().runtime.random_id()));
}

std::string FlushSession::part_heartbeat_key(std::uint32_t part) const {
  return fmt::format("{}alive/{}", folder(), part);
}

std::shared_ptr<const Container> FlushSession::container() const {
  const std::lock_guard lock(mutex_);
  return container_;
}

bool FlushSession::is_open() {
  const Instant asked = context().runtime.now();
  const auto fresh = std::make_shared<Container>(*container());
  fresh->open();
  if (fresh->is_open(transfer_)) set_status_read_at(asked);
  const std::lock_guard lock(mutex_);
  container_ = fresh;
  return fresh->is_open(transfer_);
}

void FlushSession::check_active() {
  if (!is_open()) fail_cancelled();
}

void FlushSession::flush_part(std::uint32_t part, Source& source,
                              const std::function<std::vector<RankFiles>()>& files_of_ranks) {
  if (index_of(part)) return;
  const std::uint32_t size = part == setup_.part ? setup_.team_size : 0;
  // A cache's only flusher expects no help, unless it is slow enough for a scavenger to take over.
  const Team team{*this, team_of(part), setup_.team_rank, size,
                  size != 1 || setup_.bytes_per_second > 0};
  const Sources sources{&source};
  VersionSink sink(store(), {transfer_, 0, part}, context().runtime);
  const auto transfer_of = [&](const Plan& plan) {
    return Transfer{plan,         sources,  store(), sink,  folder() + team.name + '/',
                    transfer_.id, resumed_, false,   &team, setup_.bytes_per_second};
  };
  std::unique_ptr<Plan> own;
  const auto head = team.agree_on<Plan::Head>("plan", [&] {
    own = std::make_unique<Plan>(any_remote(store().with_targets()), context().counters);
    plan_rank_files(*own, files_of_ranks(), source, CachedDataset::files, context());
    publish_plan(*own, *this);
    return own->head();
  });
  if (!own || own->digest() != head.digest) own = published_plan(head, *this);
  const auto plan =
      written_files_.track(std::move(own), store(), transfer_, part, context().counters);
  const Transfer transfer = transfer_of(*plan);
  const auto list_files = [&] {
    write_intent_list(store(), transfer_, *plan, part, context().runtime);
  };
  if (team.takes_claims) {
    // Scavengers may start long after the job, so they repeat this step under another task name.
    once(team.task(setup_.team_size > 0 ? "ready" : "audited"), [&] {
      list_files();
      prepare_work(transfer, context());
      return "";
    });
  } else {
    list_files();
  }
  const std::string summary = run_transfer(transfer, context());
  if (part == setup_.part && setup_.check_source) setup_.check_source();
  indexes_[part] = team.agree_on<ShardRef>("index", [&] {
    return sink.finish(team.takes_claims ? summary_of_work(transfer) : summary);
  });
}

void FlushSession::flush_own_part() {
  if (!setup_.part) return;
  const CachedDataset& cached = *setup_.cached;
  flush_part(*setup_.part, cached.store(), [&] {
    std::vector<RankFiles> files_of_ranks;
    for (const Rank rank : setup_.dataset.ranks_of(setup_.part.value())) {
      auto manifest = cached.manifest(setup_.dataset, rank);
      if (!manifest)
        fail_damaged(cached.folder(), fmt::format("it lacks the list of rank {}'s files", rank));
      files_of_ranks.push_back(std::move(manifest->share));
    }
    return files_of_ranks;
  });
}

std::optional<ShardRef> FlushSession::index_of(std::uint32_t part) {
  if (!indexes_.contains(part)) {
    const auto result = result_of(Team{*this, team_of(part)}.task("index"));
    if (!result) return std::nullopt;
    indexes_[part] = decode<ShardRef>(*result, store().url(folder()));
  }
  return indexes_[part];
}

bool FlushSession::try_commit() {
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

void FlushSession::commit() {
  std::vector<NodeTree> parts;
  for (const auto& [part, index] : indexes_)
    parts.push_back({fmt::format("cache {}", part), index});
  PendingVersion whole = transfer_;
  whole.nodes = setup_.dataset.parts;
  const VersionRecord version = merge_indexes(store(), whole, parts, context().runtime);
  mark_links_pending(store(), version,
                     setup_.cached != nullptr && setup_.cached->is_marked_routed());
  // Keeps the heartbeat task from stopping this session when it sees the commit.
  const LeaderScope leading(*this);
  Container(*container()).commit(version, true);
  committed_here_ = true;
}

void publish(Container& container, const VersionRecord& version, bool defers_keep) {
  const Context& context = container.context();
  best_effort(context, "tidy up after the commit", [&] { container.update_hint(); });
  try {
    make_links(container, version);
  } catch (const Error& error) {
    context.notify(fmt::format("{} is committed, but not all its paths lead to it: {}",
                               version.transfer.name, error.what()));
  }
  best_effort(context, "free old checkpoints", [&] {
    remove_temp_files_of(container.store(), version);
    if (!defers_keep) {
      mark_deleted(container, replaced_checkpoints());
      enforce_keep(container);
    }
    free_deleted(container);
  });
}

void finish_publishing(Container& container, const std::vector<VersionRecord>& versions) {
  for (const VersionRecord& version :
       versions | std::views::reverse | std::views::take(max_unpublished)) {
    if (!are_links_pending(container.store(), version)) continue;
    container.sync_head();
    publish(container, version);
  }
}

bool is_flushed_or_superseded(const Container& container, const Dataset& dataset) {
  bool flushed_or_superseded = false;
  container.read_txn([&](const Record&, Catalogue& catalogue) {
    const auto holder = catalogue.by_name(version_name_for(dataset.name()));
    flushed_or_superseded = catalogue.has_dataset(dataset.id) ||
                            (holder && supersedes(holder->transfer, dataset.pending_version()));
  });
  return flushed_or_superseded;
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
