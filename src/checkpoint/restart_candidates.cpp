#include "checkpoint/restart_candidates.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/error.hpp"
#include "container/ops/history.hpp"

namespace railyard::checkpoint {
namespace {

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

// Files that a program wrote before it used Railyard: a folder in the prefix, or files directly in
// the prefix that have the name in theirs.
std::optional<Candidate> find_plain_files(const std::string& prefix, const std::string& name) {
  const std::string path(without_slash((std::filesystem::path(prefix) / name)
                                           .lexically_normal()
                                           .lexically_relative(prefix)
                                           .native()));
  const bool is_below = !path.empty() && !validate_relative_path(path);
  if (is_below && is_folder(prefix + '/' + path))
    return Candidate{Candidate::Kind::plain, path, path + '/'};
  if (!name.empty() && (path == "." || (is_below && has_file_named_after(prefix, path))))
    return Candidate{Candidate::Kind::plain, path, ""};
  return std::nullopt;
}

bool descends_from(const Candidate& candidate, const std::string& current) {
  const Properties& attributes = candidate.kind == Candidate::Kind::cached
                                     ? candidate.dataset.attributes
                                     : candidate.version.transfer.attributes;
  const auto found = attributes.find(current_attribute);
  return found != attributes.end() && found->second == escape_name(current);
}

}  // namespace

Candidate Candidate::of(const VersionRecord& version) {
  const PendingVersion& transfer = version.transfer;
  return {Kind::stored, name_for_restart(transfer), transfer.origin, transfer.sequence, {},
          version};
}

void RestartCandidates::fill(const ContainerHistory& history, const std::vector<Dataset>& cached,
                             std::string_view unusable) {
  versions_ = history.versions;
  fatal_error_ = history.fatal_error;
  if (options_.fetch) {
    outage_ = history.absent_target;
    unusable_ = why_unusable(history);
    for (const VersionRecord& version : versions_) {
      if (is_restartable(version.transfer)) candidates_.push_front(Candidate::of(version));
    }
  }
  if (unusable_.empty()) unusable_ = unusable;
  if (history.had_checkpoints) {
    doubt_ = "the container has had checkpoints, but fetch (SCR_FETCH) is off";
  } else if (history.has_unfinished) {
    doubt_ =
        "an earlier run began datasets that have not reached the container; if other nodes "
        "have them in their caches, stop the job and scavenge there";
  }

  for (const Dataset& dataset : cached) {
    if (!dataset.is_checkpoint()) continue;
    Candidate candidate{Candidate::Kind::cached, dataset.name(), dataset.id, dataset.sequence,
                        dataset};
    const auto flushed = std::ranges::find(versions_, dataset.id, [](const VersionRecord& version) {
      return version.transfer.origin;
    });
    if (flushed != versions_.end()) {
      candidate.version = *flushed;
      candidate.sequence = flushed->transfer.sequence;
    } else if (history.flushed_or_superseded.contains(dataset.id)) {
      // A checkpoint that was flushed and then removed from the container is not offered again.
      continue;
    }
    candidates_.push_front(std::move(candidate));
  }
  std::ranges::stable_sort(candidates_, std::greater<>(), &Candidate::sequence);
}

// What to tell the user if the container turns out to have no candidate.
std::string RestartCandidates::why_unusable(const ContainerHistory& history) const {
  const auto snapshot = std::ranges::find_if(versions_, [](const VersionRecord& version) {
    return version.transfer.kind == snapshot_kind && version.transfer.dataset.checkpoint_number > 0;
  });
  if (snapshot != versions_.end()) {
    return fmt::format("'{}' is a snapshot, which railyard rollback makes a checkpoint",
                       snapshot->transfer.name);
  }
  if (history.had_checkpoints) return "they have been removed";
  if (std::error_code error; std::filesystem::exists(options_.prefix + "/.scr/index.scr", error)) {
    return "SCR wrote them, whose index Railyard does not read, so SCR_CURRENT must name the "
           "folder of one";
  }
  return "";
}

void RestartCandidates::permit_fresh_start() {
  if (outage_) throw Error(*outage_);
  if (unusable_.empty()) return;
  const std::string& container = options_.container;
  if (!handle_.container_config().config.start_afresh) {
    fail(ErrorKind::damaged,
         "the job in {} has had checkpoints, but none is usable: {}; to start from nothing, set "
         "start-afresh (RAILYARD_START_AFRESH=1)",
         container, unusable_);
  }
  if (options_.fetch && !versions_.empty() && handle_.container().open())
    spare_from_keep(handle_.container());
  handle_.context().notify(
      fmt::format("starting afresh, as no checkpoint for {} is usable", container));
  unusable_.clear();
}

Candidate RestartCandidates::next() {
  if (fatal_error_) throw Error(*fatal_error_);
  if (!candidates_.empty()) return candidates_.front();
  if (const std::string doubt = std::exchange(doubt_, {});
      !doubt.empty() && unusable_.empty() && !outage_)
    handle_.context().notify("starting from nothing: " + doubt);
  permit_fresh_start();
  return {};
}

void RestartCandidates::permit_start_after(const std::string& reason) {
  if (fatal_error_) throw Error(*fatal_error_);
  if (!candidates_.empty()) {
    if (!handle_.container_config().config.start_afresh) {
      fail(ErrorKind::invalid,
           "the job cannot go on without its restart, as {}; restart from {} or, to start from "
           "nothing, set start-afresh (RAILYARD_START_AFRESH=1)",
           reason, candidates_.front().name);
    }
    unusable_ = reason;
  }
  permit_fresh_start();
}

std::vector<Dataset> RestartCandidates::only_copies() const {
  if (candidates_.empty()) return only_copies_at_close_;
  std::vector<Dataset> found;
  for (const Candidate& candidate : candidates_) {
    if (candidate.is_in_container() && candidate.version.transfer.bytes > 0) break;
    const Dataset& dataset = candidate.dataset;
    if (dataset.bytes > 0 && std::ranges::count(found, dataset.id, &Dataset::id) == 0)
      found.push_back(dataset);
  }
  return found;
}

std::optional<Candidate> RestartCandidates::find(const std::string& name) const {
  const auto found = std::ranges::find(candidates_, name, &Candidate::name);
  return found == candidates_.end() ? std::nullopt : std::optional(*found);
}

void RestartCandidates::choose(const std::string& name) {
  if (fatal_error_) throw Error(*fatal_error_);
  const auto listed = std::ranges::find(candidates_, name, &Candidate::name);
  const auto version = std::ranges::find(
      versions_, name, [](const VersionRecord& other) { return other.transfer.name; });
  if (listed != candidates_.end()) {
    candidates_.erase(candidates_.begin(), listed);
  } else if (version != versions_.end()) {
    const Candidate chosen = Candidate::of(*version);
    std::erase_if(candidates_,
                  [&](const Candidate& other) { return other.sequence > chosen.sequence; });
    candidates_.push_front(chosen);
  } else if (const auto plain = find_plain_files(options_.prefix, name)) {
    candidates_ = {*plain};
  } else {
    fail(ErrorKind::not_found,
         "'{}' is neither a checkpoint, nor a folder or part of a file's name in {}; railyard "
         "versions lists the checkpoints",
         name, options_.prefix);
  }
}

// The option usually stands in a job script, which runs again after a failure. So each value is
// obeyed only until a run has made a checkpoint with it.
void RestartCandidates::apply_current_option() {
  const std::string& name = options_.current;
  const std::string newest = candidates_.empty() ? name : candidates_.front().name;
  if (std::ranges::any_of(candidates_,
                          [&](const Candidate& other) { return descends_from(other, name); })) {
    handle_.context().notify(
        fmt::format("going on from {}, as an earlier run has gone back to {} already; unset "
                    "SCR_CURRENT, or go back again with railyard rollback",
                    newest, name));
    return;
  }
  choose(name);
  if (newest != name)
    handle_.context().notify(fmt::format("going back to {}, though {} is newer", name, newest));
}

void RestartCandidates::drop_damaged() {
  unusable_ = fmt::format("the oldest, {}, is damaged", candidates_.front().name);
  candidates_.pop_front();
}

void RestartCandidates::drop_rejected(const std::string& origin, const std::string& name) {
  if (std::erase_if(candidates_, [&](const Candidate& other) { return other.origin == origin; }) >
      0)
    unusable_ = fmt::format("the application could not read the oldest, {}", name);
}

void RestartCandidates::drop_removed(const std::string& name) {
  std::erase_if(only_copies_at_close_, [&](const Dataset& other) { return other.name() == name; });
  if (std::erase_if(candidates_, [&](const Candidate& other) { return other.name == name; }) > 0)
    unusable_ = fmt::format("the application has removed {}", name);
}

void RestartCandidates::drop_after(const Dataset& output) {
  const auto follows = [&](const Candidate& candidate) {
    return !candidate.is_in_container() && candidate.dataset.follows(output);
  };
  if (std::ranges::all_of(candidates_, follows) || std::erase_if(candidates_, follows) == 0) return;
  handle_.context().notify(
      fmt::format("passing over the checkpoints that follow the lost {}", output.name()));
}

bool RestartCandidates::close() {
  const bool had_any = !candidates_.empty() || fatal_error_ || outage_ || !unusable_.empty();
  only_copies_at_close_ = only_copies();
  candidates_.clear();
  doubt_.clear();
  fatal_error_.reset();
  outage_.reset();
  unusable_.clear();
  return had_any;
}

}  // namespace railyard::checkpoint
