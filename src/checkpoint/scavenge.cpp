#include "checkpoint/scavenge.hpp"

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/cache_survey.hpp"
#include "checkpoint/container_history.hpp"
#include "checkpoint/scavenge_worker.hpp"
#include "checkpoint/validation.hpp"
#include "cluster/membership.hpp"
#include "container/format/layout.hpp"
#include "container/ops/links.hpp"

namespace railyard::checkpoint {
namespace {

using Fate = ScavengedDataset::Fate;

class Scavenger {
 public:
  Scavenger(const Cache& cache, Store& store, const ScavengeOptions& options, Duration wait,
            Context& context)
      : cache_(cache),
        options_(options),
        wait_(wait),
        context_(context),
        container_(store, context),
        cached_(cache.list_datasets(context)) {
    std::vector<Dataset> found;
    for (const Cache::Found& cached : cached_) {
      if (cached.dataset) found.push_back(*cached.dataset);
      if (cached.is_unprotected && !CachedDatasetLock::is_held(cached.folder))
        unprotected_.push_back(cached.attempt());
    }
    visited_.insert(unprotected_.begin(), unprotected_.end());
    std::ranges::sort(found, {}, &Dataset::age);
    for (Dataset& dataset : found) {
      visited_.insert(dataset.attempt);
      runs_.insert(dataset.run);
      if (items_.empty() || items_.back().newest().id != dataset.id) {
        items_.push_back({{},
                          {dataset.name(), dataset.pending_version().kind, dataset.files,
                           dataset.bytes, Fate::not_needed}});
      }
      items_.back().report.id = dataset.id;
      items_.back().attempts.push_back(std::move(dataset));
    }
  }

  std::vector<ScavengedDataset> run() {
    // If the real container is only out of sight, datasets must not go to a new one.
    std::vector<Dataset> datasets;
    std::ranges::transform(items_, std::back_inserter(datasets), &Item::newest);
    exists_ = items_.empty() && unprotected_.empty() ? container_.open()
                                                     : open_unless_first_run(container_, datasets);
    if (items_.empty()) require_right_container_and_user();
    set_foreign_aside();
    if (!options_.dry_run) announce_unprotected();
    if (items_.empty() && !options_.dry_run) help_other_workers();
    for (Item& item : items_) {
      if (item.newest().is_output) save(item);
    }
    for (Item& item : items_) {
      if (item.report.fate != Fate::incomplete || !is_in_container(item)) continue;
      item.report.fate = Fate::saved;
      item.report.missing_ranks.clear();
    }
    // An empty checkpoint is no successor to one with bytes, so both may be saved.
    const auto with_bytes = save_newest_checkpoint(items_.rend(), true);
    save_newest_checkpoint(with_bytes, false);

    for (Item& item : items_) {
      if (item.report.fate == Fate::not_needed && is_in_container(item))
        item.report.fate = Fate::saved_before;
      if (!item.is_safe() || options_.dry_run) continue;
      for (const Dataset& attempt : item.attempts)
        CachedDataset(cache_.folder_of(attempt), context_).mark_saved();
    }
    if (lost_copy_) throw Error(*lost_copy_);
    if (options_.clean) clean();
    require_nothing_left_out();
    std::vector<ScavengedDataset> reports;
    for (const Item& item : items_) reports.push_back(item.report);
    return reports;
  }

 private:
  struct Item {
    std::vector<Dataset> attempts;
    ScavengedDataset report;
    bool is_restart_point = false;  ///< It is in the container now, for the job to restart from.

    [[nodiscard]] const Dataset& newest() const { return attempts.back(); }
    [[nodiscard]] bool is_safe() const {
      return report.fate != Fate::incomplete && report.fate != Fate::not_needed;
    }
  };

  using Newest = std::vector<Item>::reverse_iterator;

  // Goes back, but not to `end`, until the container has a checkpoint. Returns where it stopped.
  Newest save_newest_checkpoint(const Newest& end, bool with_bytes) {
    return std::find_if(items_.rbegin(), end, [&](Item& item) {
      const Dataset& dataset = item.newest();
      if (!dataset.is_checkpoint() || (dataset.bytes > 0) != with_bytes ||
          follows_a_lost_output(item))
        return false;
      if (!dataset.is_output) save(item);
      if (item.report.fate == Fate::incomplete) {
        if (!is_unprotected(dataset)) return false;
        item.report.fate = Fate::not_needed;
        item.report.missing_ranks.clear();
        return false;
      }
      // The user may have pruned it, as a bad one, and a restart then takes the one before.
      if (item.report.fate == Fate::saved_before && !find_version_of(container_, dataset))
        return false;
      item.is_restart_point = item.is_safe();
      return true;
    });
  }

  // They stay in the cache, and the scavenge fails once it has saved the rest.
  void set_foreign_aside() {
    std::erase_if(items_, [&](const Item& item) {
      const Dataset& dataset = item.newest();
      if (!exists_ || !is_foreign(container_, dataset)) return false;
      if (!CachedDataset(cache_.folder_of(dataset), context_).is_marked_saved()) {
        foreign_.push_back(dataset.name());
      } else if (options_.clean) {
        for (const Dataset& attempt : item.attempts) remove(cache_.folder_of(attempt));
      }
      return true;
    });
  }

  void require_nothing_left_out() {
    const std::string container = container_.store().url("");
    if (!foreign_.empty()) {
      fail(ErrorKind::conflict,
           "{} holds {} for an earlier container at {}; check the endpoint, move the present one "
           "away and scavenge again, or give that up with railyard cache clean --force",
           cache_.folder(), join(foreign_, ", "), container);
    }
    for (const Cache::Found& cached : cached_) {
      if (!std::filesystem::exists(cached.folder) || !is_unaccounted_for(cached)) continue;
      fail(ErrorKind::damaged,
           "cannot save {}, whose completion marker is damaged; scavenge on the job's other nodes "
           "too, as they may have the marker",
           cached.folder);
    }
  }

  // If the cache may have the only good copy, the scavenge saves the rest, frees nothing, and
  // fails.
  void check_durable(const Dataset& dataset) try {
    const CachedDataset cached(cache_.folder_of(dataset), context_);
    if (CachedDatasetLock::is_held(cached.folder()) || is_durable(container_, cached, dataset))
      return;
    fail(ErrorKind::damaged,
         "{} is damaged in {}, so it stays in the cache; copy its files out of {}{}",
         dataset.name(), container_.store().url(""), cached.files_folder(),
         dataset.is_output ? "" : ", or restart the job on these nodes");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::unavailable) throw;
    lost_copy_ = error;
  }

  // "Nothing to save" must not be the answer to a mistyped container, or to the wrong user.
  void require_right_container_and_user() const {
    const std::string container = container_.store().url("");
    if (const auto other = exists_ ? std::nullopt : cache_.find_unsaved_for_others(context_)) {
      fail(ErrorKind::invalid,
           "there is no container at {}, but {} holds the unsaved {} for another; give the "
           "container that its job had",
           container, other->folder, other->dataset.value().name());
    }
    if (const auto other = cache_.find_other_users()) {
      fail(ErrorKind::denied,
           "this user has no cache for {}, and {} is another user's; scavenge as the user who ran "
           "the job, or as root with --user",
           container, *other);
    }
  }

  bool is_in_container(const Item& item) {
    exists_ = container_.open();
    return exists_ && is_flushed_or_superseded(container_, item.newest());
  }

  bool is_outdated(const Dataset& dataset) {
    // The first test spares the search for a dataset that nothing can outdate.
    return exists_ && dataset.is_outdated_by(UINT64_MAX) &&
           dataset.is_outdated_by(newest_restart_point(container_));
  }

  [[nodiscard]] bool follows_a_lost_output(const Item& item) const {
    return std::ranges::any_of(items_, [&](const Item& other) {
      return other.newest().is_output && other.report.fate == Fate::incomplete &&
             item.newest().follows(other.newest());
    });
  }

  void save(Item& item) {
    if (is_in_container(item)) {
      check_durable(item.newest());
      item.report.fate = Fate::saved_before;
      if (!options_.dry_run) finish_publishing(item.newest());
    } else if (is_outdated(item.newest())) {
      item.report.fate = Fate::not_needed;
    } else if (options_.dry_run) {
      item.report.fate = Fate::would_save;
    } else {
      for (const Dataset& attempt : item.attempts | std::views::reverse) {
        if (save(attempt, item.report)) break;
      }
    }
  }

  static std::string veto_key(const Dataset& dataset) {
    return fmt::format("{}vetoes/{}", layout::work, dataset.id);
  }

  static std::string unprotected_key(std::string_view attempt) {
    return fmt::format("{}unprotected/{}", layout::work, attempt);
  }

  bool is_unprotected(const Dataset& dataset) {
    return dataset.parts > 1 && container_.store().stat(unprotected_key(dataset.attempt), false);
  }

  bool is_vetoed(const Dataset& dataset) {
    return is_unprotected(dataset) ||
           (dataset.parts > 1 && container_.store().stat(veto_key(dataset), false));
  }

  // Where each cache is marked without waiting for the others, a kill can leave some marked. The
  // job was never told that such a checkpoint was protected, so passing over it loses nothing.
  void announce_unprotected() {
    for (const std::string& attempt : unprotected_) {
      container_.open_or_create();
      put_durably(container_.store(), {{unprotected_key(attempt), "unprotected"}});
    }
  }

  // A checkpoint that its job was still writing is not saved. The other workers must learn of it,
  // or they would take this one for dead and rebuild its part from parity.
  bool veto_if_unfinished(const CachedDataset& cached, const Dataset& dataset) {
    try {
      cached.require_nothing_added();
      return false;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      context_.notify(error.what());
    }
    if (dataset.parts == 1) return true;
    container_.open_or_create();
    put_durably(container_.store(), {{veto_key(dataset), "unfinished"}});
    return true;
  }

  bool save(const Dataset& dataset, ScavengedDataset& report) {
    const CachedDataset cached(cache_.folder_of(dataset), context_);
    if (veto_if_unfinished(cached, dataset)) {
      report.fate = Fate::incomplete;
      return false;
    }
    for (;;) {
      const ScavengeResult result = scavenge_dataset(
          container_, dataset, &cached, wait_, context_, [&](const Container& now) {
            return find_foreign_transfer(now, dataset.sequence) || is_vetoed(dataset);
          });
      const bool whole = result.end != FlushSession::End::unfinished;
      if (whole || !result.missing.empty() || is_vetoed(dataset)) {
        report.fate = whole ? Fate::saved : Fate::incomplete;
        report.missing_ranks = format_ranks(result.missing);
        if (whole) report.rebuilt = result.rebuilt;
        report.rebuilt_ranks = format_ranks(report.rebuilt);
        return whole;
      }
      // The job died while it was marking its caches complete, so other workers are flushing a
      // dataset that this cache has not marked. Join their transfer.
      if (const auto foreign_transfer = find_foreign_transfer(container_, dataset.sequence))
        join_transfer(*foreign_transfer);
      if (is_outdated(dataset) && !is_flushed_or_superseded(container_, dataset)) return true;
    }
  }

  [[nodiscard]] std::optional<PendingVersion> find_foreign_transfer(
      const Container& now, std::uint64_t min_sequence) const {
    for (const PendingVersion& open : now.transfers()) {
      if (open.dataset.ranks > 0 && open.sequence >= min_sequence &&
          !visited_.contains(open.plan) && (runs_.empty() || runs_.contains(open.crew))) {
        return open;
      }
    }
    return std::nullopt;
  }

  // A worker whose cache has no complete dataset can still help other workers to rebuild.
  void help_other_workers() {
    while (const auto open =
               exists_ ? find_foreign_transfer(container_, newest_restart_point(container_))
                       : std::nullopt) {
      join_transfer(*open);
    }
  }

  void join_transfer(const PendingVersion& transfer) {
    visited_.insert(transfer.plan);
    const std::string key = layout::work_of(transfer.id) + "dataset";
    const auto content = read_framed(container_.store(), key);
    if (!content) return;
    const auto dataset = decode<Dataset>(*content, container_.store().url(key));
    if (!is_valid(dataset)) fail_damaged(container_.store().url(key), "it is malformed");
    const CachedDataset cached(cache_.folder_of(dataset), context_);
    scavenge_dataset(container_, dataset, &cached, wait_, context_,
                     [&](const Container&) { return is_vetoed(dataset); });
  }

  // The process that committed the dataset may have died before it published the version.
  void finish_publishing(const Dataset& dataset) {
    const auto version = find_version_of(container_, dataset);
    if (!version) return;
    if (are_links_pending(container_.store(), *version) ||
        !is_empty_folder(container_.store(), layout::work_of(version->transfer.id))) {
      container_.sync_head();
      publish(container_, *version);
    }
  }

  void remove(const std::string& folder) const {
    if (!options_.dry_run && !CachedDatasetLock::is_held(folder))
      CachedDataset(folder, context_).remove();
  }

  // Its marker is damaged, so only the other nodes can tell what it is.
  bool is_unaccounted_for(const Cache::Found& cached) {
    if (!cached.is_damaged || CachedDataset(cached.folder, context_).is_marked_saved())
      return false;
    return !container_.open() ||
           std::ranges::none_of(container_.versions(), [&](const VersionRecord& version) {
             return version.transfer.plan == cached.attempt();
           });
  }

  void clean() {
    std::uint64_t safe_number = 0;
    for (const Item& item : items_) {
      if (item.is_safe() && item.newest().is_checkpoint()) safe_number = item.newest().tag.number;
    }
    if (exists_ && !options_.dry_run) container_.sync_head();
    for (Item& item : items_) {
      const Dataset& dataset = item.newest();
      const auto succeeds_it = [&](const Item& other) {
        return other.is_restart_point && other.newest().can_succeed(dataset) &&
               other.newest().tag.number > dataset.tag.number;
      };
      item.report.cleaned = item.is_safe() || is_outdated(dataset) ||
                            (!dataset.is_output && std::ranges::any_of(items_, succeeds_it)) ||
                            (exists_ && is_unprotected(dataset));
      if (CachedDatasetLock::is_held(cache_.folder_of(dataset))) item.report.cleaned = false;
      if (!item.report.cleaned) continue;
      for (const Dataset& attempt : item.attempts) remove(cache_.folder_of(attempt));
    }
    // Remove unmarked folders too. One that is newer than the last saved checkpoint may be a live
    // job's, or be complete on other nodes, unless it never got its checksums.
    const bool has_live_job =
        std::ranges::any_of(cached_, CachedDatasetLock::is_held, &Cache::Found::folder);
    const auto is_useless = [&](const Cache::Found& cached) {
      if (cached.is_damaged) return !is_unaccounted_for(cached);
      return cached.number <= safe_number ||
             (!has_live_job &&
              (cached.is_unprotected || CachedDataset(cached.folder, context_).ranks().empty()));
    };
    for (const Cache::Found& cached : cached_) {
      const auto is_for_it = [&](const PendingVersion& open) {
        return cached.folder.ends_with(open.plan);
      };
      if (cached.dataset || cached.is_copy() || !is_useless(cached)) continue;
      if (!exists_ || std::ranges::none_of(container_.transfers(), is_for_it))
        remove(cached.folder);
    }
  }

  const Cache& cache_;
  const ScavengeOptions& options_;
  Duration wait_;
  Context& context_;
  Container container_;
  bool exists_ = false;
  std::vector<Cache::Found> cached_;
  std::vector<Item> items_;               ///< Oldest first.
  std::vector<std::string> unprotected_;  ///< Attempts that this cache never got checksums for.
  std::vector<std::string> foreign_;  ///< The names of unsaved datasets for an earlier container.
  std::optional<Error> lost_copy_;
  std::set<std::string> visited_;
  std::set<std::string> runs_;
};

}  // namespace

std::vector<ScavengedDataset> scavenge(const Cache& cache, Store& store,
                                       const ScavengeOptions& options, Duration wait,
                                       Context& context) {
  return Scavenger(cache, store, options, wait, context).run();
}

}  // namespace railyard::checkpoint
