// How CacheManager treats a dataset whose files have changed since it was completed. Added or
// rewritten files show that the application had not finished, so the checkpoint is given up. Files
// that were only removed suggest a purge, and the rest may still be of use.

#include <algorithm>

#include "base/error.hpp"
#include "checkpoint/cache_manager.hpp"
#include "checkpoint/container_history.hpp"
#include "checkpoint/stream_io.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/links.hpp"
#include "container/ops/replaced.hpp"
#include "store/posix/file_copy.hpp"

namespace railyard::checkpoint {
namespace {

[[noreturn]] void fail_for(const Change& change, const Dataset& dataset, std::string_view outcome) {
  fail(ErrorKind::source_changed, "{} after {} was completed, {}; {}", change.text(),
       dataset.name(), outcome, change.advice());
}

std::string_view outcome_of(bool is_withdrawn) {
  return is_withdrawn ? "so that checkpoint is given up"
                      : "so its version may not be what the application meant to write";
}

void copy_to_prefix(const CachedDataset& cached, const std::string& prefix) {
  cached.store().list(CachedDataset::files, Listing::tree, [&](const ObjectInfo& info) {
    if (info.type != FileType::file) return true;
    const std::string path = info.key.substr(std::string_view(CachedDataset::files).size());
    make_folders_like(prefix + '/', cached.files_folder(), parent_of(path));
    posix::replace_with_copy(cached.store().url(info.key), prefix + '/' + path);
    return true;
  });
}

}  // namespace

Change CacheManager::find_change(const Entry& entry) {
  Change own;
  peers_.run_all([&] {
    if (entry.baseline) own = entry.baseline->find_change(context_);
  });
  if (peers_.all(!own)) return {};
  const std::vector<Change> changes = peers_.gather(own);
  return peers_.broadcast<Change>([&] { return std::ranges::max(changes, {}, &Change::kind); });
}

// Cancels the dataset's transfers and deletes its version. Returns false if the version is kept,
// which it is if the dataset is an output or the job has no other checkpoint with bytes.
bool CacheManager::withdraw(const Dataset& dataset) {
  return peers_.broadcast<bool>([&] {
    const bool has_cached = std::ranges::any_of(entries_, [](const auto& entry) {
      return entry.dataset.is_checkpoint() && entry.dataset.bytes > 0;
    });
    bool stays = false;
    best_effort(context_, "withdraw a checkpoint", [&] {
      Container& container = handle_.container();
      cancel_transfers_of(container, dataset.id);
      if (!container.open()) return;
      mark_deleted(container, [&](std::vector<VersionRecord>& versions, const Record&) {
        const bool has_other = std::ranges::any_of(versions, [&](const VersionRecord& other) {
          return other.transfer.origin != dataset.id && is_good_checkpoint(other.transfer);
        });
        std::erase_if(versions, [&](const VersionRecord& version) {
          return version.transfer.origin != dataset.id;
        });
        stays = !versions.empty() && (dataset.is_output || (!has_other && !has_cached));
        if (stays) versions.clear();
      });
      free_deleted(container);
      if (const auto before = reinstate_replaced(container, dataset.pending_version()))
        make_links(container, *before);
    });
    return !stays;
  });
}

void CacheManager::check_cached_for_changes(const std::string& id) {
  Entry& entry = *find(id);
  const Change change = entry.is_new ? find_change(entry) : Change{};
  if (!change) return;
  poll_flush(entry, false);
  const Dataset dataset = entry.dataset;
  const State state = entry.state;
  const bool is_removal = change.kind == Change::Kind::removed;
  if (is_removal && state == State::flushed) return remove(id);
  if (is_removal ? dataset.is_output : !dataset.is_checkpoint()) {
    entry.baseline.reset();
    fail_for(change, dataset, "and only the files that it had then can be stored");
  }
  if (entry.outcome) entry.outcome->set_failure({ErrorKind::source_changed, change.text()});
  const auto folder = release(id);
  if (is_removal) {
    if (folder) space_.inherit(*folder, dataset);
    fail_for(change, dataset, "so the job cannot count on that checkpoint");
  }
  if (folder) space_.abandon(*folder);
  is_prune_pending_ = false;
  fail_for(change, dataset, outcome_of(state == State::idle || withdraw(dataset)));
}

void CacheManager::check_committed_for_changes() {
  const Change change = committed_ ? find_change(*committed_) : Change{};
  if (!change) return;
  const Dataset dataset = std::exchange(committed_, std::nullopt).value().dataset;
  if (unconfirmed_ && unconfirmed_->id == dataset.id) unconfirmed_.reset();
  const bool is_version = peers_.broadcast<bool>([&] {
    Container& container = handle_.container();
    return container.open() && find_version_of(container, dataset).has_value();
  });
  if (!is_version) return;
  // Users touch stored files to avoid a purge, so a new time alone does not withdraw the version.
  const bool is_withdrawn = change.kind != Change::Kind::retimed && withdraw(dataset);
  is_prune_pending_ = false;
  fail_for(change, dataset, outcome_of(is_withdrawn));
}

void CacheManager::require_unchanged() {
  check_committed_for_changes();
  std::vector<std::string> ids;
  ids.reserve(entries_.size());
  for (const Entry& entry : entries_) ids.push_back(entry.dataset.id);
  for (const std::string& id : ids) check_cached_for_changes(id);
  accept_successor();
}

void CacheManager::copy_out(const Dataset& dataset) {
  peers_.run_all([&] {
    const auto folder = managed_folder(dataset);
    if (!folder) return;
    copy_to_prefix(CachedDataset(*folder, context_), handle_.container_config().container.bucket
                                                         ? options_.prefix
                                                         : options_.container);
  });
}

void CacheManager::preserve_files(const Selection& is_chosen) {
  stop_watching(is_chosen);
  for (std::size_t index = entries_.size(); index-- > 0;) {
    Entry& entry = entries_[index];
    if (!is_chosen(entry.dataset)) continue;
    if (find_change(entry).kind != Change::Kind::removed) {
      if (entry.state == State::idle) start_flush(entry);
      continue;
    }
    // With files missing, the dataset cannot be flushed. Copy out the rest, so that the files which
    // the application has deleted stay deleted.
    poll_flush(entry, true);
    if (entry.state != State::flushed) copy_out(entry.dataset);
    remove(entry.dataset.id);
  }
  wait();
}

}  // namespace railyard::checkpoint
