#include "checkpoint/flush_session.hpp"

#include <algorithm>
#include <ranges>

#include "base/error.hpp"
#include "checkpoint/file_assignment.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/index_merge.hpp"
#include "container/format/layout.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/flushers.hpp"
#include "container/ops/links.hpp"
#include "container/ops/replaced.hpp"
#include "container/ops/save_planner.hpp"
#include "io/parallel.hpp"
#include "transfer/shared_plan.hpp"
#include "transfer/work.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Duration first_heartbeat = 50ms;
constexpr Duration await_transfer_timeout = 2s;
constexpr Duration first_poll_interval = 10ms;
// A job flushes one dataset at a time, so only the last few versions can be unpublished.
constexpr std::size_t max_unpublished = 8;

std::string team_of(std::uint32_t part) {
  return fmt::format("{}part-{}", subfolder_for(part), part);
}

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

FlushSession::FlushSession(Container& container, const Container::BeginResult& begun,
                           const Setup& setup, const Work& work, Context& context)
    : PolledSession(container, begun,
                    {.workers = std::max(setup.dataset.parts, setup.team_size),
                     .is_throttled = setup.bytes_per_second > 0,
                     .settles_unknown_outcome = true,
                     .first_heartbeat = first_heartbeat,
                     .heartbeat_interval = heartbeat_interval},
                    context),
      setup_(setup),
      work_(work) {}

FlushSession::End FlushSession::run(Container& container, const Setup& setup, Context& context,
                                    const Work& work) {
  const Dataset& dataset = setup.dataset;
  // The first flusher of part 0 goes ahead, so that thousands of nodes do not race for one record.
  if (setup.team_size > 0 && (setup.part > 0U || setup.team_rank > 0))
    await_transfer(container, dataset, context);

  std::optional<Container::BeginResult> begun;
  const auto version = PolledSession::run([&]() -> std::unique_ptr<PolledSession> {
    open_for(container, dataset, setup.if_gone);
    begun = container.reserve_dataset(dataset.pending_version());
    if (!begun) return nullptr;
    if (!begun->resumed) {
      container.store().put_unsynced(layout::work_of(begun->transfer.id) + "dataset",
                                     to_frame(encode(dataset)));
    }
    return std::make_unique<FlushSession>(container, *begun, setup, work, context);
  });
  if (version) return End::committed;
  return begun ? End::unfinished : End::committed_before;
}

void FlushSession::send_heartbeats(Heartbeat& heartbeat) {
  if (!setup_.part) return;
  heartbeat.send_shared(store(), part_heartbeat_key(*setup_.part));
  if (is_announced_) return;
  announce_flusher(store(), folder(), *setup_.part, {context().log.rank(), context().log.node()});
  is_announced_ = true;
}

bool FlushSession::gives_up_after(const Error& /*error*/) {
  return is_flushed_or_superseded(container(), setup_.dataset);
}

// A transfer that a user has cancelled stays cancelled, unless another worker has begun anew.
bool FlushSession::follows_successor() {
  return has_lost_work() || await_transfer(container(), setup_.dataset, context());
}

void FlushSession::finish(const VersionRecord& version) {
  if (committed()) publish(container(), version, setup_.defers_keep);
  clean_up(committed().has_value());
}

std::string FlushSession::part_heartbeat_key(std::uint32_t part) const {
  return railyard::part_heartbeat_key(folder(), part);
}

void FlushSession::flush_part(std::uint32_t part, Source& source,
                              const std::function<std::vector<RankFiles>()>& files_of_ranks) {
  if (index_of(part)) return;
  const std::uint32_t size = part == setup_.part ? setup_.team_size : 0;
  // A cache's only flusher expects no help, unless it is slow enough for a scavenger to take over.
  const Team team{*this, team_of(part), setup_.team_rank, size,
                  size != 1 || setup_.bytes_per_second > 0};
  const Sources sources{&source};
  VersionSink sink(store(), {transfer(), 0, part}, context().runtime);
  std::unique_ptr<Plan> own;
  const auto head = team.agree_on<Plan::Head>("plan", [&] {
    own = std::make_unique<Plan>(any_remote(store().with_targets()), context().counters);
    plan_rank_files(*own, files_of_ranks(), source, CachedDataset::files, context());
    publish_plan(*own, *this);
    return own->head();
  });
  if (!own || own->digest() != head.digest) own = published_plan(head, *this);
  const auto plan =
      written_files().track(std::move(own), store(), transfer(), part, context().counters);
  const Transfer job{*plan,         sources,         &store(), sink,  folder() + team.name + '/',
                     transfer().id, begun().resumed, false,    &team, setup_.bytes_per_second};
  const auto list_files = [&] {
    write_intent_list(store(), transfer(), *plan, part, context().runtime);
  };
  if (team.takes_claims) {
    // Scavengers may start long after the job, so they repeat this step under another task name.
    once(team.task(setup_.team_size > 0 ? "ready" : "audited"), [&] {
      list_files();
      prepare_work(job, context());
      return "";
    });
  } else {
    list_files();
  }
  const std::string summary = run_transfer(job, context());
  if (part == setup_.part && setup_.check_source) setup_.check_source();
  indexes_[part] = team.agree_on<TreeRef>(
      "index", [&] { return sink.finish(team.takes_claims ? summary_of_work(job) : summary); });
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

std::optional<TreeRef> FlushSession::index_of(std::uint32_t part) {
  if (!indexes_.contains(part)) {
    const auto result = result_of(Team{*this, team_of(part)}.task("index"));
    if (!result) return std::nullopt;
    indexes_[part] = decode<TreeRef>(*result, store().url(folder()));
  }
  return indexes_[part];
}

bool FlushSession::try_commit() {
  const std::uint32_t parts = setup_.dataset.parts;
  for (std::uint32_t step = 1; step <= parts; ++step) {
    if (!index_of((setup_.part.value_or(0) + step) % parts)) return false;
  }
  // A dataset's only flusher has nobody to spare the work of merging.
  const bool is_alone = parts == 1 && setup_.team_size == 1;
  for (const Instant began = context().runtime.now();
       container().open() && container().is_open(transfer()); pause(began)) {
    if (const auto claim = is_alone ? nullptr : claims().take("conclusion"); claim || is_alone) {
      merge_and_commit();
      break;
    }
  }
  return true;
}

void FlushSession::merge_and_commit() {
  std::vector<NodeTree> parts;
  for (const auto& [part, index] : indexes_)
    parts.push_back({fmt::format("cache {}", part), index});
  PendingVersion whole = transfer();
  whole.nodes = setup_.dataset.parts;
  const VersionRecord version = merge_indexes(store(), whole, parts, context().runtime);
  mark_links_pending(store(), version,
                     setup_.cached != nullptr && setup_.cached->is_marked_routed());
  commit_as_leader(version, true);
}

void publish(Container& container, const VersionRecord& version, bool defers_keep) {
  const Context& context = container.context();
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
      enforce_keep(container, true);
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
  if (is_foreign(container, dataset)) return false;
  bool flushed_or_superseded = false;
  container.read_txn([&](const Record&, Catalogue& catalogue) {
    const auto holder = catalogue.by_name(version_name_for(dataset.name()));
    flushed_or_superseded = catalogue.has_dataset(dataset.id) ||
                            (holder && supersedes(holder->transfer, dataset.pending_version()));
  });
  return flushed_or_superseded;
}

std::uint64_t newest_restart_point(const Container& container) {
  const auto newest = container.newest_version();
  if (newest && is_good_checkpoint(newest->transfer)) return newest->transfer.sequence;
  std::uint64_t sequence = 0;
  for (const VersionRecord& version : container.versions()) {
    if (is_good_checkpoint(version.transfer)) sequence = version.transfer.sequence;
  }
  return sequence;
}

}  // namespace railyard::checkpoint
