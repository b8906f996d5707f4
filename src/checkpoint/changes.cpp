// How CacheManager treats a dataset whose files have changed since it was completed. Added or
// rewritten files show that the application had not finished, so the checkpoint is given up. Files
// that were only removed suggest a purge, and the rest may still be of use.

#include <algorithm>

#include "base/error.hpp"
#include "checkpoint/cache_manager.hpp"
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

void copy_to_prefix(const Shelf& shelf, const std::string& prefix) {
  shelf.store().list(Shelf::files, Listing::tree, [&](const ObjectInfo& info) {
    if (info.type != FileType::file) return true;
    const std::string path = info.key.substr(std::string_view(Shelf::files).size());
    make_folders_like(prefix + '/', shelf.files_folder(), parent_of(path));
    posix::replace_with_copy(shelf.store().locate(info.key), prefix + '/' + path);
    return true;
  });
}

}  // namespace

Change Holdings::find_change(const Held& held) {
  Change own;
  peers_.together([&] {
    if (held.baseline) own = held.baseline->find_change(context_);
  });
  if (peers_.all(!own)) return {};
  const std::vector<Change> changes = peers_.gather(own);
  return peers_.announce<Change>([&] { return std::ranges::max(changes, {}, &Change::kind); });
}

// Cancels the dataset's transfers and deletes its version. Returns false if the version is kept,
// which it is if the dataset is an output or the container has no other checkpoint with bytes.
bool Holdings::withdraw(const Dataset& dataset) {
  return peers_.announce<bool>([&] {
    bool stays = false;
    try_to(context_, "withdraw a checkpoint", [&] {
      Container& container = visit_.container();
      cancel_transfers_of(container, dataset.id);
      if (!container.open()) return;
      retire(container, [&](std::vector<VersionRecord>& versions, const Record&) {
        const bool has_other = std::ranges::any_of(versions, [&](const VersionRecord& other) {
          return other.transfer.origin != dataset.id && is_restartable(other.transfer) &&
                 other.transfer.bytes > 0;
        });
        std::erase_if(versions, [&](const VersionRecord& version) {
          return version.transfer.origin != dataset.id;
        });
        stays = !versions.empty() && (dataset.is_output || !has_other);
        if (stays) versions.clear();
      });
      free_retired(container);
      if (const auto before = reinstate_replaced(container, dataset.reservation()))
        make_links(container, *before);
    });
    return !stays;
  });
}

void Holdings::judge_cached(const std::string& id) {
  Held& held = *std::ranges::find(held_, id, [](const Held& other) { return other.dataset.id; });
  const Change change = held.is_new ? find_change(held) : Change{};
  if (!change) return;
  look_at(held, false);
  const Dataset dataset = held.dataset;
  const State state = held.state;
  const bool is_removal = change.kind == Change::Kind::removed;
  if (is_removal && state == State::flushed) {
    if (const auto folder = release(id)) space_.remove(*folder);
    return;
  }
  if (is_removal ? dataset.is_output : !dataset.is_checkpoint()) {
    held.baseline.reset();
    fail_for(change, dataset, "and only the files that it had then can be stored");
  }
  const auto folder = release(id);
  if (is_removal) {
    if (folder) space_.inherit(*folder, dataset);
    fail_for(change, dataset, "so the job cannot count on that checkpoint");
  }
  if (folder) space_.abandon(*folder);
  is_keep_due_ = false;
  fail_for(change, dataset, outcome_of(state == State::resting || withdraw(dataset)));
}

void Holdings::judge_committed() {
  const Change change = committed_ ? find_change(*committed_) : Change{};
  if (!change) return;
  const Dataset dataset = std::exchange(committed_, std::nullopt).value().dataset;
  if (unconfirmed_ && unconfirmed_->id == dataset.id) unconfirmed_.reset();
  const bool is_version = peers_.announce<bool>([&] {
    Container& container = visit_.container();
    const auto version =
        container.open() ? container.find(version_name_for(dataset.name())) : std::nullopt;
    return version && version->transfer.origin == dataset.id;
  });
  if (!is_version) return;
  // Users touch stored files to avoid a purge, so a new time alone does not withdraw the version.
  const bool is_withdrawn = change.kind != Change::Kind::retimed && withdraw(dataset);
  is_keep_due_ = false;
  fail_for(change, dataset, outcome_of(is_withdrawn));
}

void Holdings::require_unchanged() {
  judge_committed();
  std::vector<std::string> ids;
  ids.reserve(held_.size());
  for (const Held& held : held_) ids.push_back(held.dataset.id);
  for (const std::string& id : ids) judge_cached(id);
  accept_successor();
}

void Holdings::hand_over(const Selection& is_chosen) {
  stop_watching(is_chosen);
  for (std::size_t index = held_.size(); index-- > 0;) {
    Held& held = held_[index];
    if (!is_chosen(held.dataset)) continue;
    if (find_change(held).kind != Change::Kind::removed) {
      if (held.state == State::resting) start_flush(held);
      continue;
    }
    // With files missing, the dataset cannot be flushed. Copy out the rest, so that the files which
    // the application has deleted stay deleted.
    look_at(held, true);
    const Level& level = levels_[held.dataset.level];
    peers_.together([&] {
      if (held.state != State::flushed && level.seat.keeps_cache())
        copy_to_prefix(Shelf(level.cache.folder_of(held.dataset), context_),
                       site_.container.bucket ? options_.prefix : options_.container);
    });
    if (const auto folder = release(std::string(held.dataset.id))) space_.remove(*folder);
  }
  wait();
}

}  // namespace railyard::checkpoint
