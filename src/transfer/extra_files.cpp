// `cp --delete` removes only what it has proved to be extra:
//
//   1. Before the copy, refuse a source that lies in a folder to be cleared.
//   2. Copy. After any failure, stop here.
//   3. List the whole destination beside the plan. Stop if the listing fails, is out of order, or
//      lacks a file that was just copied, as where names are folded to one case.
//   4. Look for each extra name in a source folder again. The plan lacks what was made since, and
//      what could not be copied, such as a link whose target is away.
//   5. Remove, never through a link. What the filter does not choose stays, as do containers,
//      pools, other copies' bookkeeping, mounts, and what the source's links point to.

#include "transfer/extra_files.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/mount_table.hpp"
#include "transfer/failure_policy.hpp"
#include "transfer/links.hpp"
#include "transfer/plain_copy.hpp"
#include "transfer/tree_listing.hpp"

namespace railyard {
namespace {

// The records of containers, pools and targets have this name, or start with it and a dash.
constexpr std::string_view records_name = ".railyard";
constexpr std::size_t objects_removed_at_once = 1000;

bool is_tree(const CopyList::Item& item) { return item.info.type == FileType::folder; }

// In S3 the plan is the only evidence, except for folder markers, which it leaves out.
bool is_in_source(Store& source, std::string_view key) try {
  if (!source.traits().file_system) return is_folder_key(key) && source.stat(key, false);
  for (std::string_view path = key; !path.empty(); path = parent_of(path)) {
    if (const auto found = source.stat(without_slash(path), false))
      return path == key || (found->type == FileType::link && !source.stat(found->key, true));
  }
  return false;
} catch (const Error& error) {
  // Something is there: a socket, a FIFO, a device, or a link that leads in a circle.
  if (error.kind() == ErrorKind::invalid || error.kind() == ErrorKind::conflict) return true;
  throw;
}

[[noreturn]] void fail_source_inside(const Location& source, std::string_view folder) {
  fail(ErrorKind::invalid,
       "{} lies in {}, so --delete could remove the source; name another destination",
       source.text(), folder);
}

// `rsync -r a b` makes b/a. Read as Railyard reads it, the same words would clear all of b.
void refuse_missing_level(const CopyList& list, Store& destination) {
  const CopyList::Item& item = list.items.front();
  const std::string inner = item.source.name() + '/';
  if (!item.path.empty() || item.source.names_folder || list.folder.name() == item.source.name())
    return;
  const auto has_inner = [&](Store& store) {
    if (!store.traits().file_system) return !is_empty_folder(store, inner);
    const auto found = store.stat(item.source.name(), false);
    return found && found->type == FileType::folder;
  };
  if (!has_inner(destination) || has_inner(*list.stores[item.number])) return;
  fail(ErrorKind::invalid,
       "--delete would remove {0}, as the contents of {1} land in {2} itself; name {0} as the "
       "destination or, if that is meant, end the source in a slash",
       destination.url(item.source.name()), item.source.text(), list.folder.text());
}

}  // namespace

void refuse_unsafe_deletion(const CopyList& list, Store& destination) {
  if (std::ranges::none_of(list.items, is_tree))
    fail(ErrorKind::invalid, "--delete is for copies of folders; give -r and a folder, or drop it");
  for (const CopyList::Item& tree : list.items) {
    if (!is_tree(tree)) continue;
    const Location target = list.target_of(tree);
    if (target.is_root() && !target.bucket)
      fail(ErrorKind::invalid, "will not use --delete on /; name a folder");
    for (const CopyList::Item& item : list.items) {
      if (target.contains(item.source) ||
          (!item.failure && target.contains(item.source.resolved())))
        fail_source_inside(item.source, target.text());
    }
    // With several sources, globs begin with the sources' names.
    const Location top = tree.path.empty() ? tree.source : tree.source.parent();
    list.filter.refuse_full_paths_in(top.text());
  }
  list.filter.refuse_full_paths_in(list.folder.text());
  refuse_missing_level(list, destination);
}

/// Steps through a plan's entries.
class ExtraFiles::PlanCursor {
 public:
  explicit PlanCursor(const Plan& plan) : plan_(plan) { next(); }

  /// Null at the end.
  [[nodiscard]] const Entry* get() const {
    return place_ < batch_.size() ? &batch_[place_].entry : nullptr;
  }

  void next() {
    for (++place_; place_ >= batch_.size() && next_batch_ < plan_.batch_count(); place_ = 0) {
      batch_ = plan_.batch(next_batch_++);
      std::erase_if(batch_, [](const Segment& segment) { return segment.part > 0; });
    }
  }

 private:
  const Plan& plan_;
  std::vector<Segment> batch_;
  std::size_t next_batch_ = 0;
  std::size_t place_ = 0;
};

ExtraFiles::ExtraFiles(const CopyList& list, const Plan& plan, bool is_copied, Store& destination,
                       const Context& context)
    : list_(list), is_copied_(is_copied), destination_(destination), context_(context) {
  if (!list.folder.bucket) {
    protect_mounts();
    for (const Item& item : list.items) {
      if (is_tree(item) && !item.source.bucket) protect_link_targets(item);
    }
  }
  PlanCursor planned(plan);
  for (const Item& item : list.items) {
    if (is_tree(item)) scan(item, planned);
  }
}

// A mount may show a container, or the source under another name.
void ExtraFiles::protect_mounts() {
  const std::set<std::string> paths = mount_points();
  if (paths.empty())
    fail(ErrorKind::failed, "cannot read /proc/self/mounts, which --delete needs; mount /proc");
  for (const std::string& path : paths) {
    const Location point{.path = path};
    if (!list_.folder.contains(point) || point.contains(list_.folder)) continue;
    const std::string key = list_.folder.path_to(point);
    const auto is_above = [&](const Item& item) {
      return is_tree(item) && key.starts_with(item.path);
    };
    if (std::ranges::none_of(list_.items, is_above)) continue;
    protect(key);
    protect(key + '/', "is a mount point");
  }
}

// The plan would not do, as it lacks the links that the filter leaves out.
void ExtraFiles::protect_link_targets(const Item& item) {
  namespace fs = std::filesystem;
  const std::string root = list_.stores[item.number]->url("");
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(root, fs::directory_options::skip_permission_denied, error),
       end;
       entry != end; entry.increment(error)) {
    throw_if_stopped(context_.stop);
    const std::string key = item.path + entry->path().lexically_relative(root).native();
    if (entry->is_symlink(error)) {
      protect_target_of(entry->path(), list_.filter.rules_out(key));
    } else if (entry->is_directory(error) && list_.filter.rules_out(key + '/')) {
      entry.disable_recursion_pending();
    }
  }
  if (error) fail_errno(error.value(), "look for links in", root);
}

void ExtraFiles::protect_target_of(const std::string& link, bool is_excluded) {
  for (const std::string& path : paths_behind(link)) {
    const Location target{.path = path};
    if (!list_.folder.contains(target)) continue;
    if (!target.contains(list_.folder)) {
      std::error_code gone;
      const bool is_folder = is_directory(std::filesystem::symlink_status(path, gone));
      protect(list_.folder.path_to(target) + (is_folder ? "/" : ""),
              fmt::format("is what the link {} points to", link));
    } else if (!is_excluded) {
      fail(ErrorKind::invalid,
           "the link {} points to {}, so --delete would remove files that the source shows; if "
           "that is meant, --exclude the link",
           link, path);
    }
  }
}

void ExtraFiles::scan(const Item& item, PlanCursor& planned) {
  Store& source = *list_.stores[item.number];
  const auto is_planned = [&](std::string_view start) {
    return planned.get() != nullptr && planned.get()->path.starts_with(start);
  };
  while (planned.get() != nullptr && planned.get()->path <= item.path) planned.next();

  bool has_files = false;
  const auto pass = [&](bool is_listed) {
    const Entry& entry = *planned.get();
    refuse_incomplete_marker(source, std::string_view(entry.path).substr(item.path.size()));
    if (!is_listed && is_copied_ && !is_protected(entry.path)) {
      fail(ErrorKind::conflict,
           "{} was copied, but is not listed under that name; check that the destination tells all "
           "names apart, and that nothing else changes it",
           destination_.url(entry.path));
    }
    has_files = has_files || entry.type == FileType::file;
    planned.next();
  };

  const std::size_t earlier_candidates = candidates_.size();
  std::string previous;
  const auto visit = [&](const ObjectInfo& info) {
    if (std::exchange(previous, info.key) >= info.key)
      fail(ErrorKind::failed, "{} is listed out of order; drop --delete",
           destination_.url(info.key));
    if (info.type == FileType::folder && !list_.folder.bucket) refuse_source_at(info.key);
    while (planned.get() != nullptr && planned.get()->path < info.key) pass(false);
    if (planned.get() != nullptr && planned.get()->path == info.key) {
      pass(true);
    } else if ((is_folder_key(info.key) && is_planned(info.key)) ||
               !list_.filter.chooses(info.key) ||
               is_in_source(source, std::string_view(info.key).substr(item.path.size()))) {
      keep(info.key);
    } else {
      candidates_.append(encode(info));
    }
    return true;
  };
  list_with_rules(destination_, item.path, Listing::all_names,
                  {.skips = [&](std::string_view key) { return skips(key); }}, visit);
  while (is_planned(item.path)) pass(false);

  // A file system that is not mounted looks like an empty folder.
  if (!has_files && candidates_.size() > earlier_candidates) {
    fail(ErrorKind::invalid,
         "{} holds no file to copy, so --delete would empty {}; check the source, or use railyard "
         "rm",
         item.source.text(), list_.target_of(item).text());
  }
}

// Railyard's own names are looked for before the filter is asked, since it may exclude them.
bool ExtraFiles::skips(std::string_view key) {
  if (is_protected(key)) return true;
  for (std::string_view path = key; !path.empty(); path = parent_of(path)) {
    const std::string_view name = name_in_parent(path);
    if (is_bookkeeping(name) || name.starts_with(incomplete_marker)) {
      protect(path);
    } else if (name.substr(0, name.find('-')) == records_name) {
      protect(parent_of(path), "is a container, a pool or a pool's target");
    }
  }
  if (!is_protected(key) && !list_.filter.rules_out(key)) return false;
  keep(parent_of(key));
  return true;
}

// The paths differ if the source is reached through a second mount.
void ExtraFiles::refuse_source_at(const std::string& folder) const {
  for (const Item& item : list_.items) {
    std::error_code unknown;
    if (is_tree(item) && !item.source.bucket &&
        std::filesystem::equivalent(item.source.path, destination_.url(folder), unknown))
      fail_source_inside(item.source, list_.folder.text());
  }
}

void ExtraFiles::protect(std::string_view key, std::string_view reason) {
  keep(parent_of(key));
  if (protected_.emplace(key).second && !reason.empty() && !list_.filter.rules_out(key))
    context_.notify(fmt::format("--delete leaves {} alone: it {}", destination_.url(key), reason));
}

void ExtraFiles::keep(std::string_view key) {
  if (!is_folder_key(key)) key = parent_of(key);
  while (kept_folders_.emplace(key).second) key = parent_of(key);
}

bool ExtraFiles::is_protected(std::string_view key) const {
  while (!key.empty() && !protected_.contains(key)) key = parent_of(key);
  return protected_.contains(key);
}

bool ExtraFiles::stays(std::string_view key) const {
  return kept_folders_.contains(key) || is_protected(key);
}

void ExtraFiles::for_each(const std::function<void(const ObjectInfo&)>& visit) const {
  std::vector<ObjectInfo> folders;
  const auto leave_folders = [&](std::string_view next) {
    for (; !folders.empty() && !next.starts_with(folders.back().key); folders.pop_back()) {
      if (!stays(folders.back().key)) visit(folders.back());
    }
  };
  for (std::size_t index = 0; index < candidates_.size(); ++index) {
    throw_if_stopped(context_.stop);
    auto info = decode<ObjectInfo>(candidates_.at(index), "the listing");
    leave_folders(info.key);
    if (is_folder_key(info.key)) {
      folders.push_back(std::move(info));
    } else if (!stays(info.key)) {
      visit(info);
    }
  }
  leave_folders("");
}

// An earlier copy may have given a folder its source's read-only mode.
void ExtraFiles::make_folders_writable() const {
  for_each([&](const ObjectInfo& info) {
    if (info.type != FileType::folder || (info.attributes.mode & S_IWUSR) != 0) return;
    FileSpec folder{info.key, info.type, 0, info.attributes, /*exact_mode=*/true};
    folder.attributes->mode |= S_IWUSR;
    destination_.transfer_calls().set_dir_attributes(folder);
  });
}

std::uint64_t ExtraFiles::remove(Failures& failures) {
  FileSystemCalls* const calls = destination_.file_system_calls();
  if (calls != nullptr) make_folders_writable();

  std::uint64_t removed = 0;
  std::vector<std::string> keys;
  std::set<std::string> changed_folders;
  const auto remove_keys = [&] {
    try {
      destination_.remove(keys);
      for (const std::string& key : keys) {
        if (!is_folder_key(key)) ++removed;
        changed_folders.erase(key);
        if (calls != nullptr) changed_folders.emplace(parent_of(key));
      }
    } catch (const Error& error) {
      if (!concerns_one_file(error)) throw;
      failures.add(FileFailure::of(destination_.url(keys.size() == 1 ? keys.front() : ""), error));
      for (const std::string& key : keys) keep(key);
    }
    keys.clear();
  };
  for_each([&](const ObjectInfo& info) {
    keys.push_back(info.key);
    if (calls != nullptr || keys.size() == objects_removed_at_once) remove_keys();
  });
  remove_keys();
  if (calls != nullptr) calls->sync_folders(changed_folders);
  return removed;
}

}  // namespace railyard
