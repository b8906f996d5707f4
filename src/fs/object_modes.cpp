#include "fs/object_modes.hpp"

#include <algorithm>
#include <set>

#include "container/gc/edits.hpp"
#include "container/pool/pool.hpp"
#include "container/pool/pooled_store.hpp"
#include "store/access.hpp"
#include "store/file_system_calls.hpp"

namespace railyard::fs {
namespace {

Attributes own_access(const IndexEntry& entry) {
  const Status status = status_of(entry);
  return {.mode = status.mode, .group = status.group};
}

class ModeSetter {
 public:
  ModeSetter(Store& store, TreeOverlay& overlay, const Context& context)
      : store_(store), overlay_(overlay), context_(context) {}

  void after_write(const Mutation& mutation) {
    if (const auto file = locate(mutation.path, mutation.id))
      set(mutation.extents.front(), access_of(*file));
  }

  /// Sets the modes for an entry and, if it is a folder, for everything below it.
  void after_change(const std::string& path, FileId id) {
    if (const auto entry = locate(path, id)) set_recursively(*entry, access_of(*entry));
  }

  // Most renames stay within a folder, and then change nobody's access.
  void after_rename(const Mutation& mutation) {
    if (parent_of(mutation.path) != parent_of(mutation.text))
      after_change(mutation.text, mutation.id);
  }

 private:
  std::optional<IndexEntry> locate(const std::string& path, FileId id) {
    auto entry = overlay_.find(path);
    const bool is_it = entry && (path.empty() || entry->id == overlay_.resolve_alias(id));
    return is_it ? entry : overlay_.find(path, id);
  }

  // Whoever can read a file by one of its names may read its objects.
  Attributes access_of(const IndexEntry& entry) {
    Attributes access = access_by(entry.entry.path, entry);
    for (const std::string& name : entry.names) access.mode |= access_by(name, entry).mode;
    return access;
  }

  Attributes access_by(const std::string& key, const IndexEntry& entry) {
    if (key.empty()) return own_access(entry);
    const std::string folder(without_slash(parent_of(key)));
    if (!folders_.contains(folder)) folders_[folder] = access_of(overlay_.find(folder).value());
    return access_through(own_access(entry), folders_[folder]);
  }

  void set_recursively(const IndexEntry& entry, const Attributes& access) {
    const std::string& key = entry.entry.path;
    if (!reviewed_.insert(key).second) return;
    if (entry.entry.type == FileType::file) {
      const IndexEntry whole = overlay_.find(key, true).value();
      for (const Extent& extent : whole.extents) set(extent, access);
    } else if (entry.entry.type == FileType::folder) {
      for (auto next = overlay_.next_in(key, key); next;
           next = overlay_.next_in(key, next->entry.path))
        set_recursively(*next, next->names.empty() ? access_through(own_access(*next), access)
                                                   : access_of(*next));
    }
  }

  void set(const Extent& extent, const Attributes& access) {
    if (!epoch_of(extent.key) || !objects_.insert(extent.key).second) return;
    if (targets_.empty()) targets_ = store_.with_targets();
    for (const std::uint32_t number : extent.targets) {
      Store& target = target_of(targets_, number);
      FileSystemCalls* calls = target.is_enabled() ? target.file_system_calls() : nullptr;
      if (calls == nullptr || calls->set_readers(extent.key, access)) continue;
      context_.notify(
          fmt::format("{} holds bytes of a private file, but only its owner can close it to others",
                      target.url(extent.key)));
    }
  }

  Store& store_;
  TreeOverlay& overlay_;
  const Context& context_;
  Stores targets_;
  std::map<std::string, Attributes> folders_;
  std::set<std::string> reviewed_;
  std::set<std::string> objects_;
};

}  // namespace

bool has_object_modes(Store& store) {
  const Pool* pool = pool_of(store);
  if (pool != nullptr && pool->group_id()) return false;
  if (pool == nullptr || pool->targets.empty()) return store.file_system_calls() != nullptr;
  return std::ranges::any_of(
      pool->targets, [](const PoolTarget& target) { return target.location.starts_with('/'); });
}

void set_object_modes(Store& store, TreeOverlay& overlay, const std::vector<Mutation>& mutations,
                      const Context& context) {
  if (!has_object_modes(store)) return;
  ModeSetter setter(store, overlay, context);
  for (const Mutation& mutation : mutations) {
    const bool sets_access = mutation.attributes.mode != Attributes::unknown ||
                             mutation.attributes.group != Attributes::unknown;
    if (mutation.kind == Mutation::Kind::write) setter.after_write(mutation);
    if (mutation.kind == Mutation::Kind::rename) setter.after_rename(mutation);
    if (mutation.kind == Mutation::Kind::link) setter.after_change(mutation.text, mutation.id);
    // A file has lost one of several names.
    if (mutation.names_seen > 0)
      setter.after_change(mutation.path, mutation.replaced.value_or(mutation.id));
    if (mutation.kind == Mutation::Kind::setattr && sets_access)
      setter.after_change(mutation.path, mutation.id);
  }
}

}  // namespace railyard::fs
