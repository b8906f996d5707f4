#include "checkpoint/restart.hpp"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "base/error.hpp"
#include "checkpoint/past.hpp"
#include "checkpoint/restart_copy.hpp"
#include "checkpoint/scavenge_worker.hpp"
#include "cluster/membership.hpp"
#include "container/format/object_class.hpp"
#include "container/ops/history.hpp"

namespace railyard::checkpoint {
namespace {

// The job's nodes have just made a collective call, so every flusher that will start does so at
// once.
constexpr Duration wait_for_own_nodes = 3s;

constexpr const char* damaged_marker = "a cached one has a damaged completion marker";

bool is_folder(const std::string& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error);
}

}  // namespace

Restart::Restart(const Setting& setting, Liaison* liaison) : setting_(setting) {
  Peers& peers = setting.peers;
  std::vector<Dataset> own;
  peers.together([&] { own = survey_caches(); });
  if (!peers.all(unusable_.empty())) unusable_ = damaged_marker;
  const auto surveys = peers.gather(own);
  const auto owed =
      peers.announce<std::vector<Dataset>>([&] { return line_up(surveys, *liaison); });
  counts_ = peers.announce<Counts>([&] { return counts_; });
  take_up_all(owed);
  if (!setting.options.current.empty()) set_current(setting.options.current);
}

void Restart::take_up_all(const std::vector<Dataset>& owed) {
  for (const auto& [folder, output] : outputs_) {
    if (std::ranges::count(owed, output.id, &Dataset::id) == 0)
      setting_.space.inherit(folder, output);
  }
  // If the real container is only out of sight, such as unmounted, a flush would create a new one.
  const bool may_flush = setting_.peers.all(!obstacle_);
  for (const Dataset& dataset : owed) {
    may_flush ? take_up(dataset)
              : setting_.space.spare(setting_.levels[dataset.level].cache.folder_of(dataset));
  }
  for (const Dataset& output : lost_outputs_) go_back_before(output);
}

void Restart::warn(const std::string& message) const {
  if (setting_.peers.leads()) setting_.visit.context().notify(message);
}

std::vector<Dataset> Restart::survey_caches() {
  const Context& context = setting_.visit.context();
  const std::vector<Level>& levels = setting_.levels;
  std::vector<Dataset> datasets;
  std::set<std::string> seen;
  for (std::uint32_t number = 0; number < levels.size(); ++number) {
    const Cache& cache = levels[number].cache;
    if (!levels[number].seat.keeps_cache() || !seen.insert(cache.folder()).second) continue;
    for (auto& [folder, ordinal, dataset, is_damaged] : cache.survey(context)) {
      const bool is_another_jobs = ShelfLock::is_held(folder);
      if (setting_.options.purge_cache) {
        if (!is_another_jobs) Shelf(folder, context).remove();
        continue;
      }
      if (!is_another_jobs && dataset && dataset->is_output) {
        outputs_.emplace_back(folder, *dataset);
      } else if (!is_another_jobs) {
        setting_.space.inherit(folder, dataset);
      }
      if (is_damaged) unusable_ = damaged_marker;
      if (!dataset) continue;
      if (dataset->level >= levels.size() ||
          levels[dataset->level].cache.folder() != cache.folder()) {
        dataset->level = number;
      }
      datasets.push_back(std::move(*dataset));
    }
  }
  return datasets;
}

// Leader only. Fills `candidates_` and `counts_`, and returns the cached datasets that still need a
// flush, oldest first.
std::vector<Dataset> Restart::line_up(const std::vector<std::vector<Dataset>>& surveys,
                                      Liaison& liaison) {
  std::vector<Dataset> cached;
  for (const Dataset& dataset : surveys | std::views::join) {
    if (std::ranges::count(cached, dataset.attempt, &Dataset::attempt) == 0)
      cached.push_back(dataset);
  }
  std::ranges::sort(cached, {}, &Dataset::age);

  const auto answer =
      liaison.post([cached](Container& container) { return read_past(container, cached); });
  const bool fetch = setting_.options.fetch;
  // Only the container can show that there is no newer checkpoint than the cache's.
  const std::optional<Past> known = fetch ? answer.get() : liaison.await(answer);
  const Past past = known.value_or(Past{});
  versions_ = past.versions;
  counts_ = {.sequence = past.last_sequence, .anchored = known && !past.obstacle};
  obstacle_ = past.obstacle;
  if (fetch && past.absent_target) outage_ = past.absent_target;
  std::error_code error;
  if (fetch && past.had_checkpoints) {
    unusable_ = "they have been removed";
  } else if (fetch && std::filesystem::exists(setting_.options.prefix + "/.scr/index.scr", error)) {
    unusable_ =
        "SCR wrote them, whose index Railyard does not read, so SCR_CURRENT must name the "
        "folder of one";
  }

  if (counts_.anchored && past.last_sequence == 0 &&
      std::ranges::any_of(cached, &Dataset::anchored)) {
    warn(
        fmt::format("{} has gone, but the cache still has datasets for it, which are used; to "
                    "start afresh, set SCR_CACHE_PURGE=1 or purge_cache",
                    setting_.options.container));
  }

  std::uint64_t restart_point = 0;
  for (const VersionRecord& version : versions_) {
    const Reservation& transfer = version.transfer;
    counts_.dataset = std::max(counts_.dataset, transfer.dataset.number);
    counts_.checkpoint = std::max(counts_.checkpoint, transfer.dataset.checkpoint_number);
    if (!is_restartable(transfer)) continue;
    restart_point = transfer.sequence;
    if (fetch) {
      candidates_.push_front({Candidate::Kind::stored,
                              name_for_restart(transfer),
                              transfer.origin,
                              transfer.sequence,
                              {},
                              version});
    }
  }

  std::vector<Dataset> owed;
  for (Dataset& dataset : cached) {
    counts_.sequence = std::max(counts_.sequence, dataset.sequence);
    counts_.dataset = std::max(counts_.dataset, dataset.tag.number);
    counts_.checkpoint = std::max(counts_.checkpoint, dataset.tag.checkpoint_number);
    counts_.anchored = counts_.anchored || dataset.anchored;
    const bool outdated =
        !dataset.is_output && dataset.anchored && dataset.sequence < restart_point;
    dataset.is_due = dataset.is_due && !outdated && !past.settled.contains(dataset.id);
    if (dataset.is_due) owed.push_back(dataset);
    if (!dataset.is_checkpoint()) continue;
    const auto flushed = std::ranges::find(versions_, dataset.id, [](const VersionRecord& version) {
      return version.transfer.origin;
    });
    // A checkpoint that was flushed and then removed from the container is not offered again.
    if (flushed == versions_.end() && past.settled.contains(dataset.id)) continue;
    candidates_.push_front(
        {Candidate::Kind::cached, dataset.name(), dataset.id,
         flushed == versions_.end() ? dataset.sequence : flushed->transfer.sequence, dataset,
         flushed == versions_.end() ? VersionRecord{} : *flushed});
  }
  std::ranges::stable_sort(candidates_, std::greater<>(), &Candidate::sequence);
  // Among the attempts at one dataset, the newest comes first.
  std::ranges::stable_sort(owed, [](const Dataset& left, const Dataset& right) {
    return std::tuple(left.sequence, right.generation) <
           std::tuple(right.sequence, left.generation);
  });
  return owed;
}

// Drops the unflushed checkpoints that follow a lost output, so that this run writes the output
// again; scavenge() has the same rule. Drops none if no candidate would be left.
void Restart::go_back_before(const Dataset& output) {
  const auto follows = [&](const Candidate& candidate) {
    return candidate.version.tree.key.empty() && candidate.dataset.run == output.run &&
           candidate.dataset.tag.number > output.tag.number;
  };
  if (saved_.contains(output.id) || std::ranges::all_of(candidates_, follows)) return;
  if (std::erase_if(candidates_, follows) > 0)
    warn(fmt::format("passing over the checkpoints that follow the lost {}", output.name()));
}

void Restart::take_up(const Dataset& owed) {
  try {
    if (!bring_back(owed)) flush_first(owed);
  } catch (const Error& error) {
    warn(fmt::format("{} was never flushed, and cannot be now: {}", owed.name(), error.what()));
    if (error.kind() != ErrorKind::damaged)
      setting_.space.spare(setting_.levels[owed.level].cache.folder_of(owed));
    if (error.kind() == ErrorKind::damaged && owed.is_output) lost_outputs_.push_back(owed);
    return;
  }
  saved_.insert(owed.id);
  const std::string in_use = recovered_.contains(owed.id) ? recovered_.at(owed.id).attempt : "";
  for (const auto& [folder, output] : outputs_) {
    if (output.id == owed.id && output.attempt != in_use) setting_.space.inherit(folder, output);
  }
}

// Returns nothing if the job's ranks cannot take over the cached dataset: their number differs, or
// ranks that wrote one file no longer share a cache.
std::optional<Dataset> Restart::bring_back(const Dataset& dataset) {
  if (recovered_.contains(dataset.id)) return recovered_.at(dataset.id);
  if (dataset.tag.ranks != setting_.peers.size()) return std::nullopt;
  auto recovered =
      recover(setting_.peers, dataset, setting_.levels[dataset.level], setting_.visit.context());
  if (!recovered) return std::nullopt;
  setting_.holdings.add_recovered(*recovered);
  return recovered_[dataset.id] = *recovered;
}

// For a dataset that recover_cached() cannot serve: only the container can give any rank any file.
VersionRecord Restart::flush_first(const Dataset& dataset) {
  Visit& visit = setting_.visit;
  const Level& level = setting_.levels[dataset.level];
  setting_.peers.together([&] {
    if (!level.seat.flushes) return;
    const Shelf shelf(level.cache.folder_of(dataset), visit.context());
    const Rescued rescued =
        rescue(visit.container(), dataset, &shelf, wait_for_own_nodes, visit.context());
    if (rescued.end != Delivery::End::unfinished) return;
    fail(ErrorKind::damaged,
         "the caches lack the files of ranks {}, and parity cannot rebuild them",
         format_ranks(rescued.missing));
  });
  return setting_.peers.announce<VersionRecord>([&] {
    visit.container().open();
    const auto version = visit.container().find(version_name_for(dataset.name()));
    if (!version || version->transfer.origin != dataset.id)
      fail(ErrorKind::damaged, "another dataset has taken its name");
    return *version;
  });
}

std::unique_ptr<RestartFiles> Restart::prepare(const Candidate& candidate) {
  Peers& peers = setting_.peers;
  Visit& visit = setting_.visit;
  if (candidate.kind == Candidate::Kind::plain)
    return RestartFiles::plain(setting_.options.prefix, candidate.origin, visit);

  std::optional<VersionRecord> version;
  if (!candidate.version.tree.key.empty()) version = candidate.version;
  if (candidate.kind == Candidate::Kind::cached) {
    const auto dataset =
        setting_.options.global_restart ? std::nullopt : bring_back(candidate.dataset);
    if (dataset) {
      std::unique_ptr<RestartFiles> files;
      peers.together([&] {
        files = RestartFiles::cached(*dataset, setting_.levels[dataset->level], peers.rank(),
                                     version, visit);
      });
      return files;
    }
    if (!version)
      version = flush_first(recovered_.contains(candidate.origin) ? recovered_.at(candidate.origin)
                                                                  : candidate.dataset);
  }

  const Level& level = setting_.levels.front();
  peers.together([&] { setting_.space.remove_copies(); });
  if (level.options.bypass && has_only_plain_files(version.value().transfer.placement)) {
    if (const auto copy = copy_beside(peers, version.value(), visit, setting_.space))
      return RestartFiles::copied(peers, version.value(), *copy, visit);
  }
  const std::string shelf = level.cache.folder_of({.attempt = peers.announce<std::string>([&] {
    return visit.context().runtime.random_id();
  })});
  peers.together([&] {
    if (!level.seat.keeps_cache()) return;
    setting_.space.trim_inherited(level.cache, std::max(level.options.cache_size, 1U), {});
    setting_.space.finish();
    setting_.space.use_for_copy(shelf);
  });
  return RestartFiles::stored(peers, version.value(), shelf, visit);
}

void Restart::permit_fresh_start() {
  if (outage_) throw Error(*outage_);
  if (unusable_.empty()) return;
  const std::string& container = setting_.options.container;
  if (!setting_.visit.site().config.start_afresh) {
    fail(ErrorKind::damaged,
         "the job in {} has had checkpoints, but none is usable: {}; to start from nothing, set "
         "start-afresh (RAILYARD_START_AFRESH=1)",
         container, unusable_);
  }
  if (setting_.options.fetch && !versions_.empty() && setting_.visit.container().open())
    spare_from_keep(setting_.visit.container());
  warn(fmt::format("starting afresh, as no checkpoint for {} is usable", container));
  unusable_.clear();
}

Restart::Candidate Restart::next_candidate() {
  if (obstacle_) throw Error(*obstacle_);
  if (!candidates_.empty()) return candidates_.front();
  permit_fresh_start();
  return {};
}

Restart::Offer* Restart::offer() try {
  failure_.reset();
  while (!offer_) {
    const auto candidate = setting_.peers.announce<Candidate>([&] { return next_candidate(); });
    if (candidate.kind == Candidate::Kind::none) return nullptr;
    const bool cached = candidate.kind == Candidate::Kind::cached;
    try {
      const DatasetTag& tag = cached ? candidate.dataset.tag : candidate.version.transfer.dataset;
      offer_ = {candidate.name, candidate.origin, tag.checkpoint_number, prepare(candidate)};
    } catch (const Error& error) {
      // Any other error may be transient, and is no reason to offer an older checkpoint.
      if (error.kind() != ErrorKind::damaged) throw;
      warn(fmt::format("cannot restart from {} in the {}: {}", candidate.name,
                       cached ? "cache" : "container", error.what()));
      unusable_ = fmt::format("the oldest, {}, is damaged", candidate.name);
      if (setting_.peers.leads()) candidates_.pop_front();
    }
  }
  return &*offer_;
} catch (const Error& error) {
  failure_ = error;
  throw;
}

void Restart::give_up(const Error& outage) {
  offer_.reset();
  obstacle_ = failure_ = outage;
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
  setting_.holdings.pass_over(origin);
}

void Restart::set_current(const std::string& name) {
  setting_.peers.together([&] {
    if (!setting_.peers.leads()) return;
    if (obstacle_) throw Error(*obstacle_);
    const auto found = std::ranges::find(candidates_, name, &Candidate::name);
    if (found != candidates_.end()) {
      candidates_.erase(candidates_.begin(), found);
      return;
    }
    const auto version = std::ranges::find(
        versions_, name, [](const VersionRecord& other) { return other.transfer.name; });
    const std::string& prefix = setting_.options.prefix;
    const std::string folder(without_slash((std::filesystem::path(prefix) / name)
                                               .lexically_normal()
                                               .lexically_relative(prefix)
                                               .native()));
    if (version != versions_.end()) {
      const Reservation& transfer = version->transfer;
      std::erase_if(candidates_,
                    [&](const Candidate& other) { return other.sequence > transfer.sequence; });
      candidates_.push_front({Candidate::Kind::stored,
                              name_for_restart(transfer),
                              transfer.origin,
                              transfer.sequence,
                              {},
                              *version});
    } else if (!folder.empty() && !path_objection(folder) && is_folder(prefix + '/' + folder)) {
      candidates_ = {{Candidate::Kind::plain, folder, folder}};
    } else {
      fail(ErrorKind::not_found,
           "'{}' is neither a checkpoint nor a folder in {}; railyard versions lists the "
           "checkpoints",
           name, prefix);
    }
  });
  offer_.reset();
}

void Restart::forget(const std::string& name) {
  if (offer_ && offer_->name == name) offer_.reset();
  if (std::erase_if(candidates_, [&](const Candidate& other) { return other.name == name; }) > 0)
    unusable_ = fmt::format("the application has removed {}", name);
}

void Restart::close() {
  offer_.reset();
  outage_.reset();
  candidates_.clear();
  obstacle_.reset();
  unusable_.clear();
}

}  // namespace railyard::checkpoint
