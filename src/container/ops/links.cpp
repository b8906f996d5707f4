#include "container/ops/links.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>

#include "base/error.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/index.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/ops/unshare.hpp"
#include "io/parallel.hpp"
#include "store/posix/file_copy.hpp"
#include "store/posix/posix_store.hpp"
#include "transfer/copy.hpp"
#include "transfer/planner.hpp"

namespace railyard {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t files_at_once = 4096;
// The contents of the marker that mark_links_pending() writes.
constexpr std::string_view routed_promise = "links";
constexpr std::string_view unrouted_promise = "free paths";

void for_each_file(Store& store, const VersionRecord& version,
                   const std::function<bool(const std::string&)>& is_wanted,
                   const std::function<void(const Entry&)>& visit) {
  std::vector<Entry> files;
  const auto visit_all = [&] {
    parallel_for(files.size(), store.traits().concurrency,
                 [&](std::size_t at) { visit(files[at]); });
    files.clear();
  };
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    if (file.entry.type == FileType::file && is_wanted(file.entry.path))
      files.push_back(file.entry);
    if (files.size() == files_at_once) visit_all();
  });
  visit_all();
}

fs::path stored_path(Store& store, const PendingVersion& transfer, const std::string& path) {
  return store.url(layout::on_target(transfer.placement.targets.front(), transfer.folder + path));
}

bool is_version_folder(const Container& container, const std::string& name) {
  bool is_used = false;
  container.read_txn([&](const Record&, Catalogue& catalogue) {
    is_used = catalogue.folders_used(name.substr(0, name.find('~'))) > 0;
  });
  return is_used;
}

Duration modified_at(const struct stat& status) {
  return std::chrono::seconds(status.st_mtim.tv_sec) + Duration(status.st_mtim.tv_nsec);
}

bool may_replace(const fs::path& named, const Entry& file, bool is_routed) {
  struct stat status{};
  return ::lstat(named.c_str(), &status) != 0 || is_link_to_version(named) ||
         (is_routed && modified_at(status) <= Duration(file.attributes.modified_ns));
}

// The stored file may have gone, as when the application has deleted the path that it wrote to. A
// hard link is then recognized by the time and the mode that only Railyard gives a file.
bool is_link_to(const fs::path& named, const fs::path& stored, const PendingVersion& transfer) {
  std::error_code error;
  if (fs::exists(stored, error) || error) return fs::equivalent(stored, named, error);
  if (fs::is_symlink(named, error))
    return (named.parent_path() / fs::read_symlink(named, error)).lexically_normal() == stored;
  struct stat status{};
  return ::stat(named.c_str(), &status) == 0 && (status.st_mode & 0222) == 0 &&
         modified_at(status) == Duration(transfer.begun_ns);
}

// The file is made writable first, so that a rerun after a kill does not take it for a link.
void move_to_named_path(const fs::path& stored, const fs::path& named) {
  std::error_code error;
  fs::permissions(stored, fs::perms::owner_write, fs::perm_options::add, error);
  fs::rename(stored, named, error);
  if (error == std::errc::cross_device_link) return posix::replace_with_copy(stored, named);
  if (error) fail_errno(error.value(), "leave the file at", named.native());
}

void link(const fs::path& stored, const fs::path& named, bool on_target,
          const std::string& unique) {
  std::error_code error;
  if (fs::equivalent(stored, named, error)) return;
  const fs::path temporary = named.parent_path() / fmt::format(".new-{}", unique);
  fs::create_directories(named.parent_path(), error);
  if (on_target) {
    fs::create_symlink(stored, temporary, error);
  } else {
    fs::create_hard_link(stored, temporary, error);
    if (error) fs::create_symlink(stored.lexically_relative(named.parent_path()), temporary, error);
  }
  if (!error) fs::rename(temporary, named, error);
  // A rename onto another link to the same file does nothing.
  std::error_code ignored;
  fs::remove(temporary, ignored);
  if (error) fail_errno(error.value(), "make the link", named.native());
}

std::string links_pending_key(const VersionRecord& version) {
  return layout::data_of(version.transfer.id) + "links-due";
}

/// The paths that the links of the versions after one version take.
class LaterLinks {
 public:
  LaterLinks(const Container& container, const VersionRecord& version) {
    if (container.require("").transfer.id == version.transfer.id) return;
    for (const VersionRecord& other : container.versions()) {
      if (has_links(other) && is_newer(other, version))
        trees_.emplace_back(container.store(), other.tree);
    }
  }

  bool has(const std::string& path) {
    return std::ranges::any_of(trees_,
                               [&](TreeReader& tree) { return tree.find(path).has_value(); });
  }

 private:
  std::vector<TreeReader> trees_;
};

// The removed versions whose links go when they are freed.
std::vector<VersionRecord> removed_with_links(const Container& container) {
  std::vector<VersionRecord> removed;
  container.read_txn(
      [&](const Record&, Catalogue& catalogue) { removed = catalogue.marked_deleted(); });
  std::erase_if(removed, [](const VersionRecord& version) {
    return !has_links(version) || version.leaves_files;
  });
  return removed;
}

[[noreturn]] void refuse_to_drop(const VersionRecord& version, std::string_view cause) {
  fail(ErrorKind::conflict,
       "cannot leave the files of {} at their paths, as {}; restore it, and then delete it",
       version.transfer.name, cause);
}

// The folders, within the container's own, from which the collector may yet delete plain files.
std::set<std::string> folders_of_plain_files(const Container& container) {
  std::set<std::string> folders;
  if (!container.store().traits().file_system) return folders;
  const auto add = [&](const PendingVersion& transfer) {
    if (has_plain_files(transfer.placement)) folders.insert(transfer.folder);
  };
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    std::ranges::for_each(catalogue.versions(), add, &VersionRecord::transfer);
    std::ranges::for_each(catalogue.marked_deleted(), add, &VersionRecord::transfer);
    std::ranges::for_each(record.transfers, add);
  });
  return folders;
}

}  // namespace

bool has_links(const VersionRecord& version) {
  return version.transfer.folder.starts_with(layout::data);
}

void mark_links_pending(Store& store, const VersionRecord& version, bool is_routed) {
  if (has_links(version))
    store.put_unsynced(links_pending_key(version), is_routed ? routed_promise : unrouted_promise);
}

bool are_links_pending(Store& store, const VersionRecord& version) {
  return has_links(version) && store.stat(links_pending_key(version), false);
}

void make_links(const Container& container, const VersionRecord& version) {
  if (!has_links(version)) return;
  Store& store = container.store();
  LaterLinks later(container, version);
  std::map<std::string, bool> is_reserved;
  const auto is_free = [&](const std::string& path) {
    const std::string top = path.substr(0, path.find('/'));
    if (top != path && is_reserved.emplace(top, false).second) {
      is_reserved[top] = is_version_folder(container, top);
      if (is_reserved[top]) {
        container.context().notify(fmt::format(
            "made no links in {}: it is the folder of a saved version", store.url(top)));
      }
    }
    return (top == path || !is_reserved[top]) && !later.has(path);
  };
  const bool is_routed = store.get(links_pending_key(version)) == routed_promise;
  // A replica mends a version that may have lost a file, whose hard link then looks like no link.
  const std::vector<VersionRecord> removed =
      version.transfer.original ? removed_with_links(container) : std::vector<VersionRecord>();
  const auto is_link_to_removed = [&](const std::string& path) {
    return std::ranges::any_of(removed, [&](const VersionRecord& old) {
      return is_link_to(store.url(path), stored_path(store, old.transfer, path), old.transfer);
    });
  };
  std::once_flag noticed;
  for_each_file(store, version, is_free, [&](const Entry& file) {
    const std::string named = store.url(file.path);
    if (may_replace(named, file, is_routed) || is_link_to_removed(file.path)) {
      return link(stored_path(store, version.transfer, file.path), named,
                  version.transfer.placement.targets.front() > 0,
                  container.context().runtime.random_id());
    }
    std::call_once(noticed, [&] {
      container.context().notify(fmt::format(
          "left {} as it is, though {} has a file of that name; railyard restore gives it", named,
          version.transfer.name));
    });
  });
  store.remove({links_pending_key(version)});
}

void leave_at_named_paths(const Container& container, const VersionRecord& version) {
  if (!has_links(version)) return;
  Store& store = container.store();
  if (are_links_pending(store, version)) make_links(container, version);

  std::vector<Entry> symbolic_links;
  std::string checked;
  bool is_deleted = version.transfer.files > 0;
  std::error_code error;
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    const std::string& path = file.entry.path;
    const std::string top = path.substr(0, path.find('/'));
    if (top != path && std::exchange(checked, top) != top && is_version_folder(container, top))
      refuse_to_drop(version, fmt::format("{} is the folder of a saved version", store.url(top)));
    if (file.entry.type == FileType::link) symbolic_links.push_back(file.entry);
    if (file.entry.type != FileType::file) return;
    const fs::path named = store.url(path);
    // The pool's target may have been moved since the link was made.
    if (fs::read_symlink(named, error).native().ends_with(version.transfer.folder + path)) {
      link(stored_path(store, version.transfer, path), named, true,
           container.context().runtime.random_id());
    }
    is_deleted = is_deleted && !fs::exists(named, error);
  });
  if (is_deleted) return;
  for (const Entry& entry : symbolic_links) {
    const fs::path named = store.url(entry.path);
    if (fs::exists(fs::symlink_status(named, error))) continue;
    fs::create_directories(named.parent_path(), error);
    fs::create_symlink(entry.link_target, named, error);
    if (error) fail_errno(error.value(), "make the link", named.native());
  }
}

void restore_to_named_paths(const Container& container, const VersionRecord& version,
                            const std::string& folder, bool is_routed, Context& context) {
  Store& store = container.store();
  const Sources sources = store.with_targets();
  const auto destination = posix::open_store(folder, context);
  const std::set<std::string> plain_folders = folders_of_plain_files(container);
  IndexReader index(store, version.tree);
  LaterLinks later(container, version);

  // A dataset's paths often begin with its name, and so with the folder of its own plain files.
  const auto is_of_a_version = [&](const std::string& path) {
    const std::string top = path.substr(0, path.find('/') + 1);
    return plain_folders.contains(top) &&
           (top != version.transfer.folder || index.find(path.substr(top.size()), false));
  };
  const auto is_taken_by_later_file = [&](const Entry& file) {
    const std::string named = destination->url(file.path);
    if (is_of_a_version(file.path))
      refuse_to_drop(version, fmt::format("{} is in the folder of a saved version", named));
    struct stat status{};
    if (::lstat(named.c_str(), &status) != 0) return false;
    if (is_link_to_version(named)) return later.has(file.path);
    const Duration written(file.attributes.modified_ns);
    if (S_ISDIR(status.st_mode) || (modified_at(status) < written && !is_routed))
      refuse_to_drop(version, fmt::format("{} is in the way", named));
    return modified_at(status) > written;
  };

  Plan plan(any_remote(sources), context.counters);
  Planner planner(plan, destination.get(), context);
  planner.choose_archive(false);
  std::string taken;
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    const Entry& entry = file.entry;
    std::error_code error;
    // A folder that exists keeps its mode.
    if (entry.type == FileType::folder && fs::exists(destination->url(entry.path), error)) return;
    if (entry.type == FileType::folder || !is_taken_by_later_file(entry)) {
      planner.add(entry, file.extents, store, version.transfer.folder + entry.path);
    } else if (taken.empty()) {
      taken = destination->url(entry.path);
    }
  });
  planner.close();
  if (plan.segment_count() > 0)
    copy_plainly(plan, sources, version.transfer.id, *destination, context);
  if (!taken.empty()) {
    context.notify(fmt::format("left {} as it is, since it was written after that file of {}",
                               taken, version.transfer.name));
  }
}

void remove_links(Store& store, const VersionRecord& version, const IsLive& is_live) {
  if (!has_links(version)) return;
  // A dropped file is moved to its path, which has to wait while another tree needs it.
  const auto is_due = [&](const std::string& path) {
    return !version.leaves_files || !is_live(version.transfer.folder + path);
  };
  for_each_file(store, version, is_due, [&](const Entry& file) {
    const std::string& path = file.path;
    const fs::path stored = stored_path(store, version.transfer, path);
    const fs::path named = store.url(path);
    std::error_code error;
    if (!is_link_to(named, stored, version.transfer)) return;
    if (version.leaves_files && fs::exists(stored, error)) return move_to_named_path(stored, named);
    fs::remove(named, error);
    if (error) fail_errno(error.value(), "remove the link", named.native());
    std::string_view folder = parent_of(path);
    while (!folder.empty() && ::rmdir(store.url(folder).c_str()) == 0) folder = parent_of(folder);
  });
}

}  // namespace railyard
