#include "checkpoint/restart.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <ranges>

#include "base/error.hpp"
#include "checkpoint/container_history.hpp"
#include "checkpoint/restart_copy.hpp"
#include "checkpoint/scavenge_worker.hpp"
#include "container/format/object_class.hpp"
#include "container/ops/history.hpp"

namespace railyard::checkpoint {
namespace {

// The job's nodes have just made a collective call, so every flusher that will start does so at
// once.
constexpr Duration wait_for_own_nodes = 3s;

// A cache may be the node's memory, so files that its ranks might not read take a quarter at most.
constexpr std::uint64_t spare_room_factor = 4;

constexpr const char* damaged_marker = "a cached one has a damaged completion marker";

bool is_folder(const std::string& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error);
}

// "ckpt.7" is in "rank0.ckpt.7", but not in "ckpt.70".
bool has_as_words(const std::string& text, const std::string& words) {
  const auto is_edge = [&](std::size_t at) {
    return at >= text.size() || std::isalnum(static_cast<unsigned char>(text[at])) == 0;
  };
  for (std::size_t at = text.find(words); at != std::string::npos; at = text.find(words, at + 1)) {
    if ((at == 0 || is_edge(at - 1)) && is_edge(at + words.size())) return true;
  }
  return false;
}

bool has_file_named_after(const std::string& folder, const std::string& name) {
  std::error_code error;
  return std::ranges::any_of(std::filesystem::directory_iterator(folder, error),
                             [&](const std::filesystem::directory_entry& entry) {
                               return entry.is_regular_file(error) &&
                                      has_as_words(entry.path().filename(), name);
                             });
}

}  // namespace

Restart::Candidate Restart::Candidate::of(const VersionRecord& version) {
  const PendingVersion& transfer = version.transfer;
  return {Kind::stored, name_for_restart(transfer), transfer.origin, transfer.sequence, {},
          version};
}

Restart::Restart(const JobContext& job, AsyncLogClient* log_client) : job_(job) {
  Collectives& peers = job.peers;
  CacheListing own;
  peers.run_all([&] { own = list_cached_datasets(); });
  if (!peers.all(unusable_.empty())) unusable_ = damaged_marker;
  const auto listings = peers.gather(own);
  const auto pending =
      peers.broadcast<std::vector<Dataset>>([&] { return find_candidates(listings, *log_client); });
  counts_ = peers.broadcast<Counts>([&] { return counts_; });
  resume_flushes(pending);
  if (!job.options.current.empty()) apply_current_option();
}

void Restart::resume_flushes(const std::vector<Dataset>& pending) {
  for (const auto& [folder, output] : outputs_) {
    if (std::ranges::count(pending, output.id, &Dataset::id) == 0)
      job_.space.inherit(folder, output);
  }
  // If the real container is only out of sight, such as unmounted, a flush would create a new one.
  const bool may_flush = job_.peers.all(!fatal_error_);
  for (const Dataset& dataset : pending) {
    may_flush ? resume_flush(dataset)
              : job_.space.retain(job_.levels[dataset.level].cache.folder_of(dataset));
  }
  for (const Dataset& output : lost_outputs_) drop_candidates_after(output);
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
        if (!is_another_jobs) CachedDataset(folder, context).remove();
        continue;
      }
      if (!is_another_jobs && dataset && dataset->is_output) {
        outputs_.emplace_back(folder, *dataset);
      } else if (!is_another_jobs) {
        job_.space.inherit(folder, dataset);
      }
      if (is_damaged) unusable_ = damaged_marker;
      if (is_unprotected) listing.unprotected_attempts.push_back(found.attempt());
      if (!dataset) continue;
      if (dataset->level >= levels.size() ||
          levels[dataset->level].cache.folder() != cache.folder()) {
        dataset->level = number;
      }
      listing.datasets.push_back(std::move(*dataset));
    }
  }
  return listing;
}

// Leader only. Fills `candidates_` and `counts_`, and returns the cached datasets that still need a
// flush, oldest first.
std::vector<Dataset> Restart::find_candidates(const std::vector<CacheListing>& listings,
                                              AsyncLogClient& log_client) {
  std::set<std::string> seen;
  for (const CacheListing& listing : listings)
    seen.insert(listing.unprotected_attempts.begin(), listing.unprotected_attempts.end());
  std::vector<Dataset> cached;
  for (const CacheListing& listing : listings) {
    std::ranges::copy_if(listing.datasets, std::back_inserter(cached), [&](const Dataset& dataset) {
      return seen.insert(dataset.attempt).second;
    });
  }
  std::ranges::sort(cached, {}, &Dataset::age);

  const auto answer =
      log_client.post([cached](Container& container) { return read_history(container, cached); });
  const bool fetch = job_.options.fetch;
  // Only the container can show that there is no newer checkpoint than the cache's.
  const std::optional<ContainerHistory> known = fetch ? answer.get() : log_client.await(answer);
  const ContainerHistory history = known.value_or(ContainerHistory{});
  versions_ = history.versions;
  counts_ = {.sequence = history.last_sequence,
             .sequence_is_durable = known && !history.fatal_error};
  fatal_error_ = history.fatal_error;
  if (fetch && history.absent_target) outage_ = history.absent_target;
  std::error_code error;
  const auto snapshot = std::ranges::find_if(versions_, [](const VersionRecord& version) {
    return version.transfer.kind == snapshot_kind && version.transfer.dataset.checkpoint_number > 0;
  });
  if (fetch && snapshot != versions_.end()) {
    unusable_ = fmt::format("'{}' is a snapshot, which railyard rollback makes a checkpoint",
                            snapshot->transfer.name);
  } else if (fetch && history.had_checkpoints) {
    unusable_ = "they have been removed";
  } else if (fetch && std::filesystem::exists(job_.options.prefix + "/.scr/index.scr", error)) {
    unusable_ =
        "SCR wrote them, whose index Railyard does not read, so SCR_CURRENT must name the "
        "folder of one";
  }

  if (counts_.sequence_is_durable && history.last_sequence == 0 &&
      std::ranges::any_of(cached, &Dataset::sequence_is_durable)) {
    warn(
        fmt::format("{} has gone, but the cache still has datasets for it, which are used; to "
                    "start afresh, set SCR_CACHE_PURGE=1 or purge_cache",
                    job_.options.container));
  }

  const auto count = [&](const DatasetTag& tag) {
    counts_.dataset = std::max(counts_.dataset, tag.number);
    counts_.checkpoint = std::max(counts_.checkpoint, tag.checkpoint_number);
  };
  std::uint64_t restart_point = 0;
  for (const VersionRecord& version : versions_) {
    count(version.transfer.dataset);
    if (!is_restartable(version.transfer)) continue;
    restart_point = version.transfer.sequence;
    if (fetch) candidates_.push_front(Candidate::of(version));
  }

  std::vector<Dataset> pending;
  for (Dataset& dataset : cached) {
    counts_.sequence = std::max(counts_.sequence, dataset.sequence);
    count(dataset.tag);
    counts_.sequence_is_durable = counts_.sequence_is_durable || dataset.sequence_is_durable;
    const bool needs_no_flush = history.flushed_or_superseded.contains(dataset.id);
    if (needs_no_flush || dataset.is_outdated_by(restart_point)) dataset.flush_required = false;
    if (dataset.flush_required) pending.push_back(dataset);
    if (!dataset.is_checkpoint()) continue;
    const auto flushed = std::ranges::find(versions_, dataset.id, [](const VersionRecord& version) {
      return version.transfer.origin;
    });
    // A checkpoint that was flushed and then removed from the container is not offered again.
    if (flushed == versions_.end() && needs_no_flush) continue;
    candidates_.push_front(
        {Candidate::Kind::cached, dataset.name(), dataset.id,
         flushed == versions_.end() ? dataset.sequence : flushed->transfer.sequence, dataset,
         flushed == versions_.end() ? VersionRecord{} : *flushed});
  }
  std::ranges::stable_sort(candidates_, std::greater<>(), &Candidate::sequence);
  // Among the attempts at one dataset, the newest comes first.
  std::ranges::stable_sort(pending, [](const Dataset& left, const Dataset& right) {
    return std::tuple(left.sequence, right.generation) <
           std::tuple(right.sequence, left.generation);
  });
  return pending;
}

// Drops the unflushed checkpoints that follow a lost output, so that this run writes the output
// again. Drops none if no candidate would be left.
void Restart::drop_candidates_after(const Dataset& output) {
  const auto follows = [&](const Candidate& candidate) {
    return !candidate.is_in_container() && candidate.dataset.follows(output);
  };
  if (saved_.contains(output.id) || std::ranges::all_of(candidates_, follows)) return;
  if (std::erase_if(candidates_, follows) > 0)
    warn(fmt::format("passing over the checkpoints that follow the lost {}", output.name()));
}

void Restart::resume_flush(const Dataset& pending) {
  try {
    if (!recover_cached(pending)) flush_first(pending);
  } catch (const Error& error) {
    warn(fmt::format("{} was never flushed, and cannot be now: {}", pending.name(), error.what()));
    if (error.kind() != ErrorKind::damaged)
      job_.space.retain(job_.levels[pending.level].cache.folder_of(pending));
    if (error.kind() == ErrorKind::damaged && pending.is_output) lost_outputs_.push_back(pending);
    return;
  }
  saved_.insert(pending.id);
  const std::string in_use =
      recovered_.contains(pending.id) ? recovered_.at(pending.id).attempt : "";
  for (const auto& [folder, output] : outputs_) {
    if (output.id == pending.id && output.attempt != in_use) job_.space.inherit(folder, output);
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
    if (!own) {
      const auto found = std::ranges::find(candidates_, name, &Candidate::name);
      if (found != candidates_.end()) return *found;
    }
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

void Restart::permit_fresh_start() {
  if (outage_) throw Error(*outage_);
  if (unusable_.empty()) return;
  const std::string& container = job_.options.container;
  if (!job_.handle.container_config().config.start_afresh) {
    fail(ErrorKind::damaged,
         "the job in {} has had checkpoints, but none is usable: {}; to start from nothing, set "
         "start-afresh (RAILYARD_START_AFRESH=1)",
         container, unusable_);
  }
  if (job_.options.fetch && !versions_.empty() && job_.handle.container().open())
    spare_from_keep(job_.handle.container());
  warn(fmt::format("starting afresh, as no checkpoint for {} is usable", container));
  unusable_.clear();
}

Restart::Candidate Restart::next_candidate() {
  if (fatal_error_) throw Error(*fatal_error_);
  if (!candidates_.empty()) return candidates_.front();
  permit_fresh_start();
  return {};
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
  if (offer_ && (access == Access::files) != (offer_->files != nullptr)) offer_.reset();
  while (!offer_) {
    const auto candidate = job_.peers.broadcast<Candidate>([&] { return next_candidate(); });
    if (candidate.kind == Candidate::Kind::none) return nullptr;
    const bool cached = candidate.kind == Candidate::Kind::cached;
    try {
      offer_ = offer_of(candidate, access);
    } catch (const Error& error) {
      // Any other error may be transient, and is no reason to offer an older checkpoint.
      if (error.kind() != ErrorKind::damaged) throw;
      warn(fmt::format("cannot restart from {} in the {}: {}", candidate.name,
                       cached ? "cache" : "container", error.what()));
      unusable_ = fmt::format("the oldest, {}, is damaged", candidate.name);
      if (job_.peers.is_leader()) candidates_.pop_front();
    }
  }
  return &*offer_;
} catch (const Error& error) {
  failure_ = error;
  throw;
}

void Restart::give_up(const Error& outage) {
  offer_.reset();
  fatal_error_ = failure_ = outage;
}

void Restart::require_no_failure() const {
  if (!failure_) return;
  fail(failure_->kind(), "the job cannot go on without its restart, as {}", failure_->what());
}

void Restart::reject() {
  unusable_ = fmt::format("the application could not read the oldest, {}", offer_.value().name);
  const std::string origin = offer_.value().origin;
  offer_.reset();
  std::erase_if(candidates_,
                [&](const Candidate& candidate) { return candidate.origin == origin; });
  job_.cache_manager.release_rejected(origin);
}

// Leader only. Makes this checkpoint the next to be offered, or returns false if there is none.
bool Restart::choose(const std::string& name) {
  if (fatal_error_) throw Error(*fatal_error_);
  const auto found = std::ranges::find(candidates_, name, &Candidate::name);
  if (found != candidates_.end()) {
    candidates_.erase(candidates_.begin(), found);
    return true;
  }
  const auto version = std::ranges::find(
      versions_, name, [](const VersionRecord& other) { return other.transfer.name; });
  if (version != versions_.end()) {
    const Candidate chosen = Candidate::of(*version);
    std::erase_if(candidates_,
                  [&](const Candidate& other) { return other.sequence > chosen.sequence; });
    candidates_.push_front(chosen);
    return true;
  }
  const std::string& prefix = job_.options.prefix;
  const std::string path(without_slash((std::filesystem::path(prefix) / name)
                                           .lexically_normal()
                                           .lexically_relative(prefix)
                                           .native()));
  const bool is_below = !path.empty() && !validate_relative_path(path);
  if (is_below && is_folder(prefix + '/' + path)) {
    candidates_ = {{Candidate::Kind::plain, path, path + '/'}};
  } else if (!name.empty() && (path == "." || (is_below && has_file_named_after(prefix, path)))) {
    candidates_ = {{Candidate::Kind::plain, path, ""}};
  } else {
    return false;
  }
  return true;
}

void Restart::set_current(const std::string& name) {
  job_.peers.run_all([&] {
    if (!job_.peers.is_leader() || choose(name)) return;
    fail(ErrorKind::not_found,
         "'{}' is neither a checkpoint, nor a folder or part of a file's name in {}; railyard "
         "versions lists the checkpoints",
         name, job_.options.prefix);
  });
  offer_.reset();
}

// The option usually stands in a job script, which runs again after a failure. So each value is
// obeyed only until a run has made a checkpoint with it.
void Restart::apply_current_option() {
  const std::string& name = job_.options.current;
  const bool is_used = std::ranges::any_of(candidates_, [&](const Candidate& candidate) {
    const Properties& attributes = candidate.kind == Candidate::Kind::cached
                                       ? candidate.dataset.attributes
                                       : candidate.version.transfer.attributes;
    const auto found = attributes.find(current_attribute);
    return found != attributes.end() && found->second == escape_name(name);
  });
  const std::string newest = candidates_.empty() ? name : candidates_.front().name;
  if (job_.peers.all(!is_used)) {
    set_current(name);
    if (newest != name) warn(fmt::format("going back to {}, though {} is newer", name, newest));
  } else {
    warn(
        fmt::format("going on from {}, as an earlier run has gone back to {} already; unset "
                    "SCR_CURRENT, or go back again with railyard rollback",
                    newest, name));
  }
}

void Restart::forget(const std::string& name) {
  if (offer_ && offer_->name == name) offer_.reset();
  if (std::erase_if(candidates_, [&](const Candidate& other) { return other.name == name; }) > 0)
    unusable_ = fmt::format("the application has removed {}", name);
}

void Restart::require_first_run() {
  if (job_.peers.all(!has_closed_on_checkpoints_)) return;
  fail(ErrorKind::invalid,
       "the job has begun to save, and has not loaded the checkpoints that {} has had; name the "
       "one to load",
       job_.options.container);
}

void Restart::close() {
  if (job_.peers.is_leader() &&
      (!candidates_.empty() || fatal_error_ || outage_ || !unusable_.empty()))
    has_closed_on_checkpoints_ = true;
  failure_.reset();
  offer_.reset();
  outage_.reset();
  candidates_.clear();
  fatal_error_.reset();
  unusable_.clear();
}

}  // namespace railyard::checkpoint
