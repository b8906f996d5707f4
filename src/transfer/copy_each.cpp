// Groups pairs of files into transfers.
//
// The grouping depends on names and permissions alone, not on the sources or on what has been
// copied. So a rerun finds the same bookkeeping, and so does a call that abandons the copy.

#include "transfer/copy_each.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>
#include <span>

#include "base/error.hpp"
#include "base/umask.hpp"
#include "io/parallel.hpp"
#include "transfer/copy.hpp"

namespace railyard {
namespace {

struct FileCopy {
  Location source;
  Location destination;
};

/// The file copies of one transfer, in byte order, and the folder that holds its bookkeeping.
struct Bundle {
  Location root;
  std::span<const FileCopy> file_copies;
};

Location parse_file(std::string_view text) {
  Location location = Location::parse(text);
  if (location.names_folder) fail(ErrorKind::invalid, "{} is a folder; name a file", text);
  return location;
}

std::vector<FileCopy> sorted_file_copies(const std::vector<FilePair>& pairs) {
  std::map<std::string, FileCopy> by_destination;
  for (const FilePair& pair : pairs) {
    const FileCopy file_copy{parse_file(pair.source), parse_file(pair.destination)};
    const auto& [name, known] =
        *by_destination.try_emplace(file_copy.destination.text(), file_copy).first;
    if (known.source.text() != file_copy.source.text()) {
      fail(ErrorKind::invalid, "{} and {} would both land on {}; give each a name of its own",
           known.source.text(), file_copy.source.text(), name);
    }
  }
  std::vector<FileCopy> file_copies;
  for (auto& [name, file_copy] : by_destination) file_copies.push_back(std::move(file_copy));
  return file_copies;
}

// Whether bookkeeping may go in a folder that is not itself the destination of any file. The root
// of a bucket is often closed to those who may write below it, and S3 has no way to ask.
bool may_hold_bookkeeping(Location folder) {
  if (folder.is_root()) return false;
  if (folder.bucket) return true;
  while (::faccessat(AT_FDCWD, folder.text().c_str(), R_OK | W_OK | X_OK, AT_EACCESS) != 0) {
    if (errno != ENOENT || folder.is_root()) return false;
    folder = folder.parent();
  }
  return true;
}

// Takes from the front as many file copies as one transfer can make.
Bundle next_bundle(std::span<const FileCopy> file_copies) {
  Bundle bundle;
  const Location own = file_copies.front().destination.parent();
  for (Location folder = own;; folder = folder.parent()) {
    const auto end = std::ranges::partition_point(file_copies, [&](const FileCopy& file_copy) {
      return folder.contains(file_copy.destination.parent());
    });
    const std::span<const FileCopy> below(file_copies.begin(), end);
    if (below.size() > bundle.file_copies.size() &&
        (folder.path == own.path || may_hold_bookkeeping(folder))) {
      bundle = {folder, below};
    }
    if (folder.is_root() || end == file_copies.end()) return bundle;
  }
}

// One list for each transfer, with no source opened yet.
std::vector<CopyList> lists_of(std::span<const FileCopy> file_copies) {
  std::vector<CopyList> lists;
  while (!file_copies.empty()) {
    const Bundle bundle = next_bundle(file_copies);
    CopyList& list = lists.emplace_back();
    list.folder = bundle.root;
    for (const auto& [source, destination] : bundle.file_copies)
      list.items.push_back({source, bundle.root.path_to(destination)});
    file_copies = file_copies.subspan(bundle.file_copies.size());
  }
  return lists;
}

void abandon(EngineHandle& engine, const CopyList& list) {
  std::set<std::string> folders;
  for (const CopyList::Item& item : list.items) folders.emplace(parent_of(item.path));
  abandon_plain_copy(list.origin(), *engine.open(list.folder), {folders.begin(), folders.end()});
}

// A copy gets the default mode for new files, unless its source is more private.
std::uint32_t mode_of_copy(std::uint32_t source, std::uint32_t mask) {
  constexpr std::uint32_t read_by_all = S_IRGRP | S_IROTH;
  if ((source & read_by_all) == read_by_all) return Attributes::unknown;
  return (source & DEFFILEMODE & ~mask) | S_IRUSR | S_IWUSR;
}

void find_sources(EngineHandle& engine, CopyList& list, bool keep_attributes) {
  for (CopyList::Item& item : list.items)
    item.number = list.open_source(engine, item.source.parent());
  const std::uint32_t mask = current_umask();
  parallel_for(list.items.size(), concurrency_for(list.stores), [&](std::size_t index) {
    throw_if_stopped(engine.context().stop);
    CopyList::Item& item = list.items[index];
    const std::string name = item.source.text();
    auto file = list.stores[item.number]->stat(item.source.name(), true);
    if (!file) fail(ErrorKind::not_found, "{} does not exist; check the name", name);
    if (file->type != FileType::file) fail(ErrorKind::invalid, "{} is a folder; name a file", name);
    if (item.source.resolved().text() == list.folder.child(item.path).text()) {
      fail(ErrorKind::invalid, "cannot copy {} onto itself; name another destination", name);
    }
    if (!keep_attributes) file->attributes.mode = mode_of_copy(file->attributes.mode, mask);
    item.info = std::move(*file);
  });
}

// Until the transfer ends, the copies have their source's time, by which a rerun tells them from
// older files.
void touch_files(const CopyList& list, const Store& destination) {
  parallel_for(list.items.size(), destination.traits().concurrency, [&](std::size_t index) {
    const std::string path = list.folder.child(list.items[index].path).path;
    if (::utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW) != 0) {
      fail_errno(errno, "set the time of", path);
    }
  });
}

}  // namespace

void copy_each(EngineHandle& engine, const std::vector<FilePair>& pairs,
               const CopyEachOptions& options, const PlanGuard& guard) {
  std::vector<CopyList> lists = lists_of(sorted_file_copies(pairs));
  if (options.abandon) {
    for (const CopyList& list : lists) abandon(engine, list);
    return;
  }

  // All are planned first, so that a wrong name is refused before any byte has moved.
  std::vector<std::unique_ptr<Plan>> plans;
  for (CopyList& list : lists) {
    const auto destination = engine.open(list.folder);
    find_sources(engine, list, options.keep_attributes);
    plans.push_back(list.make_plan(*destination, guard, engine.context()));
  }
  for (std::size_t index = 0; index < lists.size(); ++index) {
    // These are moved out, so that a finished transfer holds no memory and no descriptors.
    const CopyList list = std::move(lists[index]);
    const auto plan = std::move(plans[index]);
    const auto destination = engine.open(list.folder);
    copy_plainly(*plan, list.stores, list.origin(), *destination, engine.context());
    if (!options.keep_attributes && !list.folder.bucket) touch_files(list, *destination);
  }
}

}  // namespace railyard
