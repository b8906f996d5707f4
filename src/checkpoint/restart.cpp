#include "checkpoint/restart.hpp"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "base/error.hpp"
#include "checkpoint/container_history.hpp"
#include "checkpoint/restart_copy.hpp"
#include "checkpoint/scavenge_worker.hpp"
#include "container/format/object_class.hpp"
#include "container/ops/replaced.hpp"

namespace railyard::checkpoint {
namespace {

// The job's nodes have just made a collective call, so every flusher that will start does so at
// once.
constexpr Duration wait_for_own_nodes = 3s;

// A cache may be the node's memory, so files that its ranks might not read take a quarter at most.
constexpr std::uint64_t spare_room_factor = 4;

}  // namespace

Restart::Restart(const JobContext& job, AsyncLogClient* log_client)
    : job_(job), candidates_(job.options, job.handle) {
  Collectives& peers = job.peers;
  CacheListing own;
  peers.run_all([&] { own = list_cached_datasets(); });
  const auto listings = peers.gather(own);
  const auto findings =
      peers.broadcast<Findings>([&] { return find_candidates(listings, *log_client); });
  counts_ = findings.counts;
  resume_flushes(findings.pending);
  for (const Dataset& foreign : findings.foreign) {
    job.space.retain(job.levels[foreign.level].cache.folder_of(foreign));
    warn(
        fmt::format("{} is left in the cache, as it is of an earlier container at {}; railyard "
                    "cache clean --force removes it",
                    foreign.name(), job.options.container));
  }
  if (job.options.current.empty()) return;
  peers.run_all([&] {
    if (peers.is_leader()) candidates_.apply_current_option();
  });
}

void Restart::resume_flushes(const std::vector<Dataset>& pending) {
  for (const auto& [folder, output] : outputs_) {
    if (std::ranges::count(pending, output.id, &Dataset::id) == 0)
      job_.space.inherit(folder, output);
  }
  // If the real container is only out of sight, such as unmounted, a flush would create a new one.
  const bool may_flush = job_.peers.all(!candidates_.has_fatal_error());
  for (const Dataset& dataset : pending) {
    if (may_flush) {
      take_over(dataset);
    } else {
      job_.space.retain(job_.levels[dataset.level].cache.folder_of(dataset));
    }
  }
  for (const Dataset& output : lost_outputs_) {
    if (!saved_.contains(output.id)) candidates_.drop_after(output);
  }
}

void Restart::warn(const std::string& message) const {
  if (job_.peers.is_leader()) job_.handle.context().notify(message);
}

Restart::CacheListing Restart::list_cached_datasets() {
  const Context& context = job_.handle.context();
  const std::vector<Level>& levels = job_.levels;
  CacheListing listing;
  std::set<std::string> seen;
  for (std::uint32_t number = 0; number < levels.size(); ++number) {
    const Cache& cache = levels[number].cache;
    if (!levels[number].role.manages_cache() || !seen.insert(cache.folder()).second) continue;
    for (Cache::Found& found : cache.list_datasets(context)) {
      auto& [folder, ordinal, dataset, is_damaged, is_unprotected] = found;
      const bool is_another_jobs = CachedDatasetLock::is_held(folder);
      if (job_.options.purge_cache) {
        if (is_another_jobs) continue;
        const CachedDataset purged(folder, context);
        if (dataset && !purged.is_marked_saved())
          warn(fmt::format("purging {}, which was never flushed, from the cache", dataset->name()));
        purged.remove();
        continue;
      }
      if (!is_another_jobs && dataset && dataset->is_output) {
        outputs_.emplace_back(folder, *dataset);
      } else if (!is_another_jobs) {
        job_.space.inherit(folder, dataset);
      }
      if (is_damaged) listing.has_damaged_marker = true;
      if (is_unprotected) listing.unprotected_attempts.push_back(found.attempt());
      if (!dataset) continue;
      if (dataset->level >= levels.size() ||
          levels[dataset->level].cache.folder() != cache.folder()) {
        dataset->level = number;
      }
      if (CachedDataset(folder, context).is_marked_saved())
        listing.saved_ids.push_back(dataset->id);
      listing.datasets.push_back(std::move(*dataset));
    }
  }
  return listing;
}

// Leader only. Fills `candidates_` and `unflushed_`.
Restart::Findings Restart::find_candidates(const std::vector<CacheListing>& listings,
                                           AsyncLogClient& log_client) {
  std::set<std::string> seen;
  std::set<std::string> saved;
  for (const CacheListing& listing : listings) {
    seen.insert(listing.unprotected_attempts.begin(), listing.unprotected_attempts.end());
    saved.insert(listing.saved_ids.begin(), listing.saved_ids.end());
  }
  std::vector<Dataset> cached;
  for (const CacheListing& listing : listings) {
    std::ranges::copy_if(listing.datasets, std::back_inserter(cached), [&](const Dataset& dataset) {
      return seen.insert(dataset.attempt).second;
    });
  }
  std::ranges::sort(cached, {}, &Dataset::age);

  const auto answer =
      log_client.post([cached](Container& container) { return read_history(container, cached); });
  // Only the container can show that there is no newer checkpoint than the cache's.
  const std::optional<ContainerHistory> known =
      job_.options.fetch ? answer.get() : log_client.await(answer);
  const ContainerHistory history = known.value_or(ContainerHistory{});
  Findings findings{{.sequence = history.last_sequence,
                     .sequence_is_durable = known && !history.fatal_error,
                     .container_id = history.id}};
  auto& [counts, pending, foreign] = findings;
  const auto is_foreign = [&](const Dataset& dataset) {
    return history.foreign.contains(dataset.id);
  };
  std::ranges::copy_if(cached, std::back_inserter(foreign), [&](const Dataset& dataset) {
    return is_foreign(dataset) && !saved.contains(dataset.id);
  });
  std::erase_if(cached, is_foreign);
  if (history.has_gone) {
    warn(
        fmt::format("{} has gone, but the cache still has datasets for it, which are used; to "
                    "start afresh, set SCR_CACHE_PURGE=1 or purge_cache for one run",
                    job_.options.container));
  }

  std::uint64_t restart_point = 0;
  for (const VersionRecord& version : history.versions) {
    counts.add(version.transfer.dataset);
    if (is_good_checkpoint(version.transfer)) restart_point = version.transfer.sequence;
  }
  for (Dataset& dataset : cached) {
    counts.sequence = std::max(counts.sequence, dataset.sequence);
    counts.add(dataset.tag);
    counts.sequence_is_durable = counts.sequence_is_durable || dataset.sequence_is_durable;
    const bool needs_no_flush = history.flushed_or_superseded.contains(dataset.id);
    if (needs_no_flush || dataset.is_outdated_by(restart_point)) dataset.flush_required = false;
    if (dataset.flush_required) pending.push_back(dataset);
    if (!needs_no_flush) unflushed_.push_back(dataset);
  }
  std::string_view unusable;
  if (std::ranges::any_of(foreign, &Dataset::is_checkpoint))
    unusable = "the cached ones are of an earlier container at that location";
  if (std::ranges::any_of(listings, &CacheListing::has_damaged_marker))
    unusable = "a cached one has a damaged completion marker";
  candidates_.fill(history, cached, unusable);
  // Among the attempts at one dataset, the newest comes first.
  std::ranges::stable_sort(pending, [](const Dataset& left, const Dataset& right) {
    return std::tuple(left.sequence, right.generation) <
           std::tuple(right.sequence, left.generation);
  });
  return findings;
}

// Returns false, after a warning, if the dataset can be neither used in the caches nor flushed.
bool Restart::take_over(const Dataset& dataset) {
  try {
    if (!recover_cached(dataset)) flush_first(dataset);
  } catch (const Error& error) {
    warn(fmt::format("{} was never flushed, and cannot be now: {}", dataset.name(), error.what()));
    if (error.kind() != ErrorKind::damaged)
      job_.space.retain(job_.levels[dataset.level].cache.folder_of(dataset));
    if (error.kind() == ErrorKind::damaged && dataset.is_output) lost_outputs_.push_back(dataset);
    unusable_ids_.insert(dataset.id);
    return false;
  }
  saved_.insert(dataset.id);
  const std::string in_use =
      recovered_.contains(dataset.id) ? recovered_.at(dataset.id).attempt : "";
  for (const auto& [folder, output] : outputs_) {
    if (output.id == dataset.id && output.attempt != in_use) job_.space.inherit(folder, output);
  }
  return true;
}

void Restart::take_over(const std::string& name) {
  const auto named = job_.peers.broadcast<std::vector<Dataset>>([&] {
    const auto found = std::ranges::find(unflushed_ | std::views::reverse, name, &Dataset::name);
    return found == unflushed_.rend() ? std::vector<Dataset>() : std::vector{*found};
  });
  if (named.empty() || job_.cache_manager.find_by_name(name)) return;
  const Dataset& dataset = named.front();
  const CachedDataset cached(job_.levels[dataset.level].cache.folder_of(dataset),
                             job_.handle.context());
  const bool has_been_evicted = job_.peers.all(!cached.has_completion_marker());
  if (!has_been_evicted && !take_over(dataset))
    fail(ErrorKind::damaged, "cannot leave the files of {} at their paths; delete it instead",
         name);
}

void Restart::begin_dataset(const Dataset& next) {
  if (has_begun_checkpoint_) return;
  // A restart's copy of stored files may have to make room for an output.
  offer_.reset();
  if (next.is_checkpoint()) close();
  has_begun_checkpoint_ = next.is_checkpoint();
  const auto only_copies =
      job_.peers.broadcast<std::vector<Dataset>>([&] { return candidates_.only_copies(); });
  // The best protection among the checkpoints that are newer than the one in hand. Ranks may differ
  // in it, so the leader's counts.
  const auto protection_of = [&](const Dataset& dataset) {
    return job_.peers.broadcast<std::uint32_t>(
        [&] { return job_.levels[dataset.level].protection(); });
  };
  std::optional<std::uint32_t> newer;
  if (next.is_checkpoint() && !only_copies.empty()) newer = protection_of(next);
  for (const Dataset& dataset : only_copies) {
    const std::uint32_t protection = protection_of(dataset);
    if (protection <= newer || unusable_ids_.contains(dataset.id)) continue;
    if (!saved_.contains(dataset.id) && !take_over(dataset)) continue;
    if (!recovered_.contains(dataset.id)) return;  // It is in the container now.
    newer = protection;
  }
}

// Returns nothing if the job's ranks cannot take over the cached dataset: their number differs, or
// ranks that wrote one file no longer share a cache.
std::optional<Dataset> Restart::recover_cached(const Dataset& dataset) {
  if (recovered_.contains(dataset.id)) return recovered_.at(dataset.id);
  if (dataset.tag.ranks != job_.peers.size()) return std::nullopt;
  const Level& level = job_.levels[dataset.level];
  auto recovered = recover(job_.peers, dataset, level, job_.handle.context(), [&] {
    job_.space.trim_older(level.cache, level.capacity() - 1, dataset);
    job_.space.finish();
  });
  if (!recovered) return std::nullopt;
  job_.cache_manager.add_recovered(*recovered);
  return recovered_[dataset.id] = *recovered;
}

// For a dataset that recover_cached() cannot serve: only the container can give any rank any file.
VersionRecord Restart::flush_first(const Dataset& dataset) {
  ContainerHandle& handle = job_.handle;
  const Level& level = job_.levels[dataset.level];
  const CachedDataset dataset_folder(level.cache.folder_of(dataset), handle.context());
  job_.peers.run_all([&] {
    if (level.role.manages_cache()) dataset_folder.require_nothing_added();
  });
  job_.peers.run_all([&] {
    if (!level.role.flushes) return;
    const ScavengeResult result = scavenge_dataset(handle.container(), dataset, &dataset_folder,
                                                   wait_for_own_nodes, handle.context());
    if (result.end == FlushSession::End::unfinished) fail_lost_ranks(result.missing);
    dataset_folder.mark_saved();
  });
  return job_.peers.broadcast<VersionRecord>([&] {
    handle.container().open();
    for (const VersionRecord& version : handle.container().versions()) {
      if (version.transfer.origin == dataset.id) return version;
    }
    fail(ErrorKind::damaged, "another dataset has taken its name");
  });
}

std::unique_ptr<RestartFiles> Restart::prepare(const Candidate& candidate) {
  Collectives& peers = job_.peers;
  ContainerHandle& handle = job_.handle;
  if (candidate.kind == Candidate::Kind::plain)
    return RestartFiles::plain(job_.options.prefix, candidate.origin, handle);

  std::optional<VersionRecord> version;
  if (candidate.is_in_container()) version = candidate.version;
  if (candidate.kind == Candidate::Kind::cached) {
    const auto dataset =
        job_.options.global_restart ? std::nullopt : recover_cached(candidate.dataset);
    if (dataset) {
      std::unique_ptr<RestartFiles> files;
      peers.run_all([&] {
        files = RestartFiles::cached(*dataset, job_.levels[dataset->level], peers.rank(), version,
                                     handle);
      });
      return files;
    }
    if (!version)
      version = flush_first(recovered_.contains(candidate.origin) ? recovered_.at(candidate.origin)
                                                                  : candidate.dataset);
  }

  const Level& level = job_.levels.front();
  peers.run_all([&] { job_.space.remove_copies(); });
  if (level.options.bypass && has_only_plain_files(version.value().transfer.placement)) {
    if (const auto copy = copy_beside(peers, version.value(), handle, job_.space))
      return RestartFiles::copied(peers, version.value(), *copy, handle);
  }
  const std::string dataset_folder =
      level.cache.folder_of({.attempt = peers.broadcast<std::string>(
                                 [&] { return handle.context().runtime.random_id(); })});
  peers.run_all([&] {
    if (!level.role.manages_cache()) return;
    job_.space.trim_inherited(level.cache, level.capacity(), {});
    job_.space.finish();
    job_.space.use_for_copy(dataset_folder);
  });
  Candidate stored = candidate;
  stored.version = version.value();
  const bool needs_all = copies_to_every_cache(version.value().transfer);
  const bool shares = candidate.kind == Candidate::Kind::cached ||
                      (needs_all && std::ranges::max(level.part_of_rank) > 0);
  const auto reader = shares ? reader_for(stored) : nullptr;
  return RestartFiles::stored(peers, version.value(), dataset_folder, handle,
                              {reader.get(), needs_all, level.role.manages_cache()});
}

// Routing a file is not collective, so a file that several nodes want can be read from the store
// once only if all get it beforehand. That is worth it if they are likely to want the same files.
bool Restart::copies_to_every_cache(const PendingVersion& checkpoint) {
  const Level& level = job_.levels.front();
  // With fewer files than nodes, the nodes can only be reading the same ones.
  if (job_.options.restarts_from_folder || checkpoint.files <= std::ranges::max(level.part_of_rank))
    return true;
  if (!job_.options.global_restart) return false;
  std::error_code error;
  const auto space = std::filesystem::space(level.cache.folder(), error);
  return job_.peers.all(!level.role.manages_cache() ||
                        (!error && checkpoint.bytes <= space.available / spare_room_factor));
}

std::unique_ptr<SharedReader> Restart::reader_for(const Candidate& candidate) {
  if (candidate.kind == Candidate::Kind::plain)
    fail(ErrorKind::invalid, "{} is a plain folder, and no checkpoint; restart from its files",
         candidate.name);
  std::optional<VersionRecord> version;
  if (candidate.is_in_container()) version = candidate.version;
  std::optional<SharedReader::Cached> cached;
  if (candidate.kind == Candidate::Kind::cached) {
    // What the caches lack of a flushed checkpoint comes from the container, so it needs no parity.
    if (!version && !recover_cached(candidate.dataset)) version = flush_first(candidate.dataset);
    const Dataset& dataset =
        recovered_.contains(candidate.origin) ? recovered_.at(candidate.origin) : candidate.dataset;
    cached = {dataset, &job_.levels[dataset.level]};
  }
  return std::make_unique<SharedReader>(job_.peers, job_.handle, candidate.name, cached, version);
}

Restart::Offer Restart::offer_named(const std::string& name) {
  const auto own = job_.cache_manager.find_by_name(name);
  const auto candidate = job_.peers.broadcast<Candidate>([&] {
    if (const auto listed = candidates_.find(name); listed && !own) return *listed;
    Container& container = job_.handle.container();
    std::optional<VersionRecord> version;
    const auto look = [&] {
      version = container.open() ? container.find(version_name_for(name)) : std::nullopt;
    };
    own ? best_effort(job_.handle.context(), "look in the container", look) : look();
    if (own) {
      return Candidate{Candidate::Kind::cached,
                       name,
                       own->id,
                       own->sequence,
                       *own,
                       version && version->transfer.origin == own->id ? *version : VersionRecord{}};
    }
    if (version) return Candidate::of(*version);
    fail(ErrorKind::not_found, "{} has no version '{}'; railyard versions lists them",
         job_.options.container, name);
  });
  if (own) recovered_[own->id] = *own;
  return offer_of(candidate, Access::ranges);
}

Restart::Offer Restart::offer_of(const Candidate& candidate, Access access) {
  const bool cached = candidate.kind == Candidate::Kind::cached;
  const PendingVersion& stored = candidate.version.transfer;
  return {candidate.name,
          candidate.origin,
          (cached ? candidate.dataset.tag : stored.dataset).checkpoint_number,
          access == Access::files ? prepare(candidate) : nullptr,
          access == Access::ranges ? reader_for(candidate) : nullptr,
          cached ? candidate.dataset.bytes : stored.bytes,
          cached};
}

Restart::Offer* Restart::offer(Access access) try {
  failure_.reset();
  failed_attempt_.clear();
  if (offer_ && (access == Access::files) != (offer_->files != nullptr)) offer_.reset();
  while (!offer_) {
    const auto candidate = job_.peers.broadcast<Candidate>([&] { return candidates_.next(); });
    if (candidate.kind == Candidate::Kind::none) return nullptr;
    const bool cached = candidate.kind == Candidate::Kind::cached;
    try {
      offer_ = offer_of(candidate, access);
    } catch (const Error& error) {
      // Any other error may be transient, and is no reason to offer an older checkpoint.
      if (error.kind() != ErrorKind::damaged) throw;
      warn(fmt::format("cannot restart from {} in the {}: {}", candidate.name,
                       cached ? "cache" : "container", error.what()));
      if (job_.peers.is_leader()) candidates_.drop_damaged();
    }
  }
  return &*offer_;
} catch (const Error& error) {
  failure_ = error;
  throw;
}

void Restart::give_up(const Error& outage) {
  offer_.reset();
  failure_ = outage;
  candidates_.set_fatal_error(outage);
}

void Restart::note_failed_attempt(std::string reason) {
  if (!is_closed_) failed_attempt_ = std::move(reason);
}

void Restart::require_no_failure() {
  if (failure_)
    fail(failure_->kind(), "the job cannot go on without its restart, as {}", failure_->what());
  if (failed_attempt_.empty()) return;
  job_.peers.run_all([&] {
    if (job_.peers.is_leader()) candidates_.permit_start_after(failed_attempt_);
  });
  failed_attempt_.clear();
}

void Restart::reject() {
  const std::string origin = offer_.value().origin;
  candidates_.drop_rejected(origin, offer_.value().name);
  note_failed_attempt(fmt::format("it could not read {}", offer_.value().name));
  offer_.reset();
  recovered_.erase(origin);
  job_.cache_manager.release_rejected(origin);
}

void Restart::set_current(const std::string& name) {
  job_.peers.run_all([&] {
    if (job_.peers.is_leader()) candidates_.choose(name);
  });
  offer_.reset();
}

void Restart::forget(const std::string& name) {
  if (offer_ && offer_->name == name) offer_.reset();
  candidates_.drop_removed(name);
}

void Restart::require_first_run() {
  if (job_.peers.all(!has_closed_on_checkpoints_)) return;
  fail(ErrorKind::invalid,
       "the job has begun to save, and has not loaded the checkpoints that {} has had; restart "
       "first, or name the one to load",
       job_.options.container);
}

void Restart::close() {
  if (candidates_.close()) has_closed_on_checkpoints_ = true;
  is_closed_ = true;
  failed_attempt_.clear();
  failure_.reset();
  offer_.reset();
}

}  // namespace railyard::checkpoint
