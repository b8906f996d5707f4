#include "transfer/planner.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/stages.hpp"
#include "base/text.hpp"
#include "transfer/failure_policy.hpp"
#include "transfer/links.hpp"
#include "transfer/plain_copy.hpp"
#include "transfer/tree_listing.hpp"

namespace railyard {
namespace {

// File times move in ticks: of the kernel's clock, or on some file systems of a second.
constexpr Duration fine_tick = 10ms;
constexpr Duration coarse_tick = 1s;

}  // namespace

std::optional<std::string> Planner::validate_entry(const Entry& entry) {
  const std::string& path = entry.path;
  if (is_folder_key(path) != (entry.type == FileType::folder)) {
    return "it has content, but its name is a folder's";
  }
  if (destination_ != nullptr && entry.size > destination_->traits().max_file_bytes) {
    return "it is larger than the destination allows";
  }
  if (destination_ != nullptr && !holds_tree())
    return entry.type == FileType::file ? destination_->validate_key(path) : std::nullopt;

  if (const auto above = files_.add(path); !above.empty())
    return fmt::format("{} would be both a file and a folder", above.front().path);
  return validate_relative_path(path);
}

void Planner::choose_archive(bool archive) {
  archive_.emplace(archive, destination_, context_);
  if (archive && destination_ != nullptr && holds_tree()) plan_.set_archive();
}

void Planner::add(Entry entry, const std::vector<Extent>& extents, const Source& origin,
                  std::string_view origin_key) {
  const bool is_in_order = !last_path_ || entry.path > *last_path_;
  if (const auto reason =
          is_in_order ? validate_entry(entry) : "it comes twice, or is listed out of order") {
    const std::string location = origin.url(origin_key);
    const Error error(
        ErrorKind::invalid,
        printable(fmt::format("cannot copy {}: {}; rename it{}", location, *reason,
                              holds_tree() ? "" : ", or use railyard save, which takes any name")));
    if (failures_ == nullptr || !is_in_order) throw Error(error);
    return failures_->add(FileFailure::of(location, error));
  }
  last_path_ = entry.path;
  if (!holds_tree() && entry.type == FileType::link) {
    context_.notify(
        fmt::format("left out the symbolic link {}: S3 cannot hold one", origin.url(origin_key)));
  }
  if (!holds_tree() && entry.type != FileType::file) return;

  if (holds_tree() && !entry.path.empty()) imply_folders(parent_of(entry.path));
  if (entry.type == FileType::folder) last_folder_ = entry.path;
  try {
    if (archive_) archive_->filter(entry, extents, origin, origin_key);
  } catch (const Error& error) {
    if (!stays_without_attributes(entry, origin.url(origin_key), error)) return;
  }
  plan_.add(entry, extents);
}

// Lists an entry whose extended attributes cannot be copied as a failure, or throws the error. A
// folder stays in the plan, since its mode must still protect what it holds.
bool Planner::stays_without_attributes(Entry& entry, std::string location, const Error& error) {
  if (failures_ == nullptr || !concerns_one_file(error)) throw Error(error);
  failures_->add(FileFailure::of(std::move(location), error));
  entry.extended_attributes.clear();
  return entry.type == FileType::folder;
}

void Planner::imply_folders(std::string_view path) {
  if (last_folder_ && last_folder_->starts_with(path)) return;
  if (!path.empty()) imply_folders(parent_of(path));
  last_folder_ = path;
  plan_.add({.path = *last_folder_, .type = FileType::folder});
}

void Planner::add_file(Source& source, std::uint32_t number, const ObjectInfo& file,
                       std::string path) {
  std::vector<Extent> extents;
  // An empty object has no bytes, but a copy in S3 gets its metadata.
  if (file.fingerprint.size > 0 || (source.is_remote() && !holds_tree())) {
    extents.push_back(Extent::of_plain(number, file.key, file.fingerprint));
    last_change_ns_ = std::max(last_change_ns_, file.changed_ns);
  }
  Entry entry{std::move(path), file.type, file.fingerprint.size, file.attributes, file.link_target};
  try {
    if (archive_) archive_->read(source, file, entry);
  } catch (const Error& error) {
    if (!stays_without_attributes(entry, source.url(file.key), error)) return;
  }
  add(std::move(entry), extents, source, file.key);
}

bool Planner::add_tree(Store& source, std::uint32_t number, std::string_view folder,
                       const std::string& path, OutsideLinks links) {
  const StageScope stage(Stage::source);
  const auto path_of = [&](std::string_view key) {
    return path + std::string(key.substr(folder.size()));
  };
  // Folders wait here until they are known to be chosen, or to hold something that is.
  std::vector<ObjectInfo> folders;
  const auto add_folders = [&] {
    for (const ObjectInfo& above : std::exchange(folders, {}))
      add_file(source, number, above, path_of(above.key));
  };
  if (const auto root = source.stat(folder, true)) folders.push_back(*root);
  bool found = !folders.empty();

  WalkRules rules;
  if (!filter_.empty()) {
    rules.skips = [&](std::string_view key) {
      found = true;
      ++context_.counters.listing_steps;
      if (destination_ == nullptr) refuse_incomplete_marker(source, key);
      return filter_.rules_out(path_of(key));
    };
  }
  if (failures_ != nullptr) {
    rules.on_failure = [&](std::string_view key, const Error& error) {
      found = true;
      failures_->add(FileFailure::of(source.url(key), error));
    };
  }
  const auto visit = [&](const ObjectInfo& info) {
    // Bookkeeping left by a killed restore is not data, and must not be saved as a checkpoint.
    if (destination_ == nullptr && is_bookkeeping(info.key.substr(folder.size()))) return;
    if (info.type == FileType::link && links == OutsideLinks::refuse)
      refuse_link_out_of_tree(source.url(info.key), source.url(folder));
    if (destination_ == nullptr) refuse_incomplete_marker(source, info.key);
    found = true;
    std::erase_if(folders,
                  [&](const ObjectInfo& above) { return !info.key.starts_with(above.key); });
    std::string own_path = path_of(info.key);
    if (!filter_.chooses(own_path)) return folders.push_back(info);
    add_folders();
    if (info.type == FileType::link && destination_ != nullptr && holds_tree())
      refuse_link_over_its_target(source.url(info.key), source.url(folder),
                                  destination_->url(path));
    add_file(source, number, info, std::move(own_path));
  };
  const bool follows = links == OutsideLinks::follow || !holds_tree();
  list_source(source, folder, follows ? Listing::source_by_links : Listing::source, rules,
              holds_tree(), context_, visit);
  std::erase_if(folders, [&](const ObjectInfo& above) { return above.key != folder; });
  add_folders();
  return found;
}

void Planner::close() {
  plan_.close();
  if (archive_) archive_->report();
  // Wait until the newest change's tick is over: a second write within the same tick would not
  // change the file's fingerprint.
  const Duration changed(last_change_ns_);
  const Duration tick = changed % coarse_tick == 0s ? coarse_tick : fine_tick;
  const Duration age = Duration(context_.runtime.wall_time_ns()) - changed;
  if (last_change_ns_ != 0 && age > -tick && age < tick) {
    context_.runtime.sleep(tick - age, context_.stop);
  }
}

}  // namespace railyard
