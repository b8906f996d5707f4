// The calls of Client that list, read and remove plain files.

#include <algorithm>
#include <filesystem>

#include "api/call.hpp"
#include "api/describe.hpp"
#include "base/error.hpp"
#include "base/mount_table.hpp"
#include "container/ops/version_guard.hpp"
#include "data/stream.hpp"
#include "io/parallel.hpp"
#include "transfer/memory_sink.hpp"

namespace railyard {
namespace {

constexpr std::size_t max_lookups_at_once = 32;

// Detects paths such as ".." and "link/", which seldom lead to the folder that the user meant to
// remove.
bool ends_in_dots_or_link(std::string_view path) {
  path = path.substr(0, path.find_last_not_of('/') + 1);
  std::error_code unreadable;
  return name_in_parent(path) == "." || name_in_parent(path) == ".." ||
         std::filesystem::is_symlink(path, unreadable);
}

// The removal would empty what is mounted there, which may be a container's files, and then fail.
void refuse_mounts_in(const Location& folder) {
  for (const std::string& path : mount_points()) {
    const Location point{.path = path};
    if (!folder.contains(point)) continue;
    fail(ErrorKind::invalid, "will not remove {}, as {} is a mount point; unmount it first",
         folder.text(), path);
  }
}

// Like find(), but also finds an empty folder in S3, which is only a marker object.
Found find_entry(Call& call, const Location& where, bool prefer_folder) {
  try {
    return find(call, where, {.follow_link = false, .prefer_folder = prefer_folder});
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found || !where.bucket || where.is_root()) throw;
    const auto marker = call.open(where.parent())->stat(where.name() + '/', false);
    if (!marker) throw;
    return {call.open(where), *marker};
  }
}

}  // namespace

void Client::list(std::string_view location, const FileVisitor& visit, const ListOptions& options,
                  const Monitor& monitor) const {
  Call call(*this, monitor);
  const Location where = Location::parse(location);
  const auto [store, info] = find_entry(call, where, /*prefer_folder=*/true);
  if (info.type != FileType::folder) return visit(describe_file(info));
  store->list("", options.recursive ? Listing::tree : Listing::folder, [&](const ObjectInfo& each) {
    visit(describe_file(each));
    return true;
  });
}

void Client::read(std::string_view location, const ByteSink& sink, const Monitor& monitor) const {
  Call call(*this, monitor);
  const auto [store, info] = find_file(call, Location::parse(location));
  ProgressCounters& counters = call.context().counters;
  ++counters.files;
  counters.bytes += info.fingerprint.size;
  counters.planned = true;
  stream_file(*store, info, sink, call.context());
}

Summary Client::read_ranges(std::string_view folder, const std::vector<ReadRange>& ranges,
                            const Monitor& monitor) const {
  Call call(*this, monitor);
  std::map<std::string, std::vector<MemorySink::Target>> targets;
  for (const auto& [path, offset, buffer] : ranges) {
    const std::string location =
        path.empty() ? std::string(folder) : fmt::format("{}/{}", without_slash(folder), path);
    targets[location].push_back({offset, buffer});
  }
  std::vector<std::string> locations;
  locations.reserve(targets.size());
  for (const auto& [location, unused] : targets) locations.push_back(location);
  std::vector<Found> files(locations.size());
  parallel_for(files.size(), max_lookups_at_once, [&](std::size_t index) {
    files[index] = find_file(call, Location::parse(locations[index]));
  });

  MemorySink memory(call.context());
  Sources sources;
  for (const auto& [store, info] : files) {
    const auto number = static_cast<std::uint32_t>(sources.size());
    const std::string& location = locations[number];
    memory.add({.path = info.key, .size = info.fingerprint.size},
               {Extent::of_plain(number, info.key, info.fingerprint)}, std::move(targets[location]),
               location);
    sources.push_back(store.get());
  }
  call.context().counters.files += files.size();
  memory.fill_from(sources);
  return call.summary();
}

Summary Client::remove(std::string_view location, const FileVisitor& visit,
                       const RemoveOptions& options, const Monitor& monitor) const {
  Call call(*this, monitor);
  const Location where = Location::parse(location);
  refuse_dropped_slashes(location, "remove");
  const auto [store, info] = find_entry(call, where, options.recursive);
  ProgressCounters& counters = call.context().counters;
  const auto count = [&](const ObjectInfo& to_remove) {
    if (to_remove.type == FileType::folder) return true;
    ++counters.files;
    counters.bytes += to_remove.fingerprint.size;
    if (visit) visit(describe_file(to_remove));
    return true;
  };

  const bool is_folder = info.type == FileType::folder;
  if (is_folder && !options.recursive)
    fail(ErrorKind::invalid, "{} is a folder; -r removes it with all that it holds", where.text());
  if (is_folder && !where.bucket && (where.is_root() || ends_in_dots_or_link(location)))
    fail(ErrorKind::invalid, "will not remove {}; name the folder itself", location);
  if (is_folder && !where.bucket) refuse_mounts_in(where.resolved());
  refuse_removing_versions(call, where, is_folder);

  if (!is_folder) {
    count(info);
    if (!options.dry_run) store->remove({info.key});
  } else if (options.dry_run) {
    store->list("", Listing::all_names, count);
  } else {
    remove_tree(*store, "", count);
  }
  return call.summary();
}

}  // namespace railyard
