#include "container/ops/version_guard.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/ops/opened_container.hpp"
#include "container/pool/pool.hpp"
#include "container/pool/pooled_store.hpp"
#include "data/extents.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

// Past this many folders, it pays to ask first whether the destination holds anything.
constexpr std::size_t max_folders_asked_blindly = 32;

std::string_view home_name() { return without_slash(layout::home); }

// Runs a check, and returns false after an error that the write itself will report better, if it
// matters.
template <class Look>
bool try_check(const Look& look) {
  try {
    return look();
  } catch (const Error& error) {
    const ErrorKind kind = error.kind();
    if (kind == ErrorKind::denied || kind == ErrorKind::invalid || kind == ErrorKind::conflict)
      return false;
    throw;
  }
}

bool has_folder(Store& store, const std::string& folder) {
  return try_check([&] {
    if (!store.traits().file_system) return !is_empty_folder(store, folder);
    const auto info = store.stat(without_slash(folder), true);
    return info && info->type == FileType::folder;
  });
}

// Credentials that may not list may still be able to read the hint.
bool has_home(Store& store, const std::string& folder) {
  if (store.traits().file_system) return has_folder(store, folder + std::string(layout::home));
  return try_check([&] {
    try {
      return !is_empty_folder(store, folder + std::string(layout::home));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::denied) throw;
      return store.stat(folder + std::string(layout::hint), false).has_value();
    }
  });
}

// The key of the highest record, even in a log that has gaps. Empty if there is none.
std::string last_record(Store& container) {
  std::vector<std::string> folders = folders_in(container, layout::log);
  for (; !folders.empty(); folders.pop_back()) {
    const auto number = parse_unsigned(name_in_parent(folders.back()));
    if (number && container.stat(layout::record(*number), false)) return layout::record(*number);
  }
  return {};
}

// Maps the version folders that have data, or are about to get some, to their versions' names.
std::map<std::string, std::string> version_folders(const Container& container) {
  std::map<std::string, std::string> names;
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    const std::vector<VersionRecord> used = catalogue.in_use();
    for (const VersionRecord& deleted : catalogue.marked_deleted()) {
      const auto needs_it = [&](const VersionRecord& version) {
        return version.base == deleted.transfer.id ||
               std::ranges::binary_search(version.shares, deleted.transfer.folder);
      };
      if (std::ranges::any_of(used, needs_it))
        names.emplace(deleted.transfer.folder, deleted.transfer.name);
    }
    for (const VersionRecord& version : used)
      names.emplace(version.transfer.folder, version.transfer.name);
    for (const PendingVersion& transfer : record.transfers)
      names.emplace(transfer.folder, transfer.name);
  });
  return names;
}

/// The names that are to be changed in a bucket or a file system, by the folders that hold them.
class Changes {
 public:
  Changes(EngineHandle& engine, const Location& base, std::string_view verb)
      : engine_(engine), top_{base.bucket}, store_(engine.open(top_)), verb_(verb) {
    base_ = top_.path_to(base);
    if (!base_.empty()) base_ += '/';
    for (std::string_view folder = base_; !folder.empty(); folder = parent_of(folder)) add(folder);
  }

  /// Adds a file or a folder below the base. The folders above it must be added too.
  void add_below(std::string_view key) {
    // Any other file in a container's root is the user's.
    if (is_folder_key(key) || name_in_parent(key).starts_with(home_name()))
      add(base_ + std::string(key));
  }

  void add_plan(const Plan& plan, const Sources& sources) {
    plan_ = &plan;
    sources_ = &sources;
    std::string previous;
    each_segment([&](const Segment& segment) {
      const std::string& path = segment.entry.path;
      if (path.empty()) return;
      add_below(path);
      for (auto folder = parent_of(path); !previous.starts_with(folder); folder = parent_of(folder))
        add_below(folder);
      previous = path;
    });
    if (names_.size() > max_folders_asked_blindly && !base_.empty() && !has_folder(*store_, base_))
      std::erase_if(names_, [&](const auto& each) { return each.first.starts_with(base_); });
  }

  void check() {
    std::vector<const Names::value_type*> folders;
    for (const auto& each : names_) folders.push_back(&each);
    std::vector<char> is_container(folders.size());
    parallel_for(folders.size(), top_.bucket ? store_->traits().concurrency : 1,
                 [&](std::size_t index) {
                   is_container[index] = has_home(*store_, folders[index]->first) ? 1 : 0;
                 });
    for (std::size_t index = 0; index < folders.size(); ++index) {
      const auto& [folder, names] = *folders[index];
      if (names.contains(std::string(Pool::marker))) check_marker(folder);
      if (is_container[index] != 0) check_container(folder, names);
    }
  }

 private:
  using Names = std::map<std::string, std::set<std::string>>;

  void add(std::string_view key) {
    names_[std::string(parent_of(key))].emplace(name_in_parent(key));
    // All that is in a pool's home is the pool's.
    if (is_folder_key(key) && name_in_parent(key) == Pool::home)
      names_[std::string(key)].emplace(home_name());
  }

  void each_segment(const std::function<void(const Segment&)>& visit) const {
    for (std::size_t batch = 0; plan_ != nullptr && batch < plan_->batch_count(); ++batch)
      std::ranges::for_each(plan_->batch(batch), visit);
  }

  [[nodiscard]] Location place_of(std::string_view folder) const {
    return folder.empty() ? top_ : top_.child(without_slash(folder));
  }

  // Whether the plan would overwrite this small file with the bytes that it already has.
  bool is_rewritten_alike(const std::string& key) {
    const auto present = key.starts_with(base_) ? store_->get(key) : std::nullopt;
    if (!present) return false;
    std::string planned;
    each_segment([&](const Segment& segment) {
      if (segment.entry.path != std::string_view(key).substr(base_.size()) ||
          segment.entry.size != present->size())
        return;
      planned.resize(present->size());
      read_extents(segment.sources, *sources_, segment.offset,
                   std::span(planned).subspan(segment.offset, segment.length));
    });
    return !planned.empty() && planned == *present;
  }

  // A record has a random token and the whole state, so equal records have the same history.
  bool is_copy_of_source(const std::string& folder, Store& container) {
    if (!folder.starts_with(base_) || !names_.contains(folder + std::string(layout::home)))
      return false;
    const std::string record = last_record(container);
    return record.empty() ? names_.contains(folder + std::string(layout::log))
                          : is_rewritten_alike(folder + record);
  }

  void check_marker(const std::string& folder) {
    const std::string key = folder + std::string(Pool::marker);
    if (!try_check([&] { return store_->stat(key, false) && !is_rewritten_alike(key); })) return;
    if (const auto pool = pool_of_target(engine_, place_of(folder))) {
      fail(ErrorKind::invalid,
           "cannot {} {}, which marks a target of the pool {}; railyard pool destroy removes it",
           verb_, store_->url(key), pool->location.text());
    }
  }

  void check_container(const std::string& folder, const std::set<std::string>& names) {
    const Location root = place_of(folder);
    const auto store = engine_.open(root);
    if (is_planted(*store, *engine_.open(root.child(home_name())))) return;
    if (try_check([&] { return is_copy_of_source(folder, *store); })) return;
    if (root.name() == Pool::home) {
      fail(ErrorKind::invalid,
           "cannot {} {}, which holds the records of a pool; only railyard pool changes them",
           verb_, root.text());
    }
    if (names.contains(std::string(home_name()))) {
      fail(ErrorKind::invalid,
           "cannot {} {}, which holds the records of a container; name another place, or remove "
           "the container with railyard cont destroy",
           verb_, root.child(home_name()).text());
    }

    std::map<std::string, std::string> versions;
    try {
      Container container(*store, engine_.context());
      if (container.open()) versions = version_folders(container);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::denied) throw;
      return check_unreadable(*store, names);
    }
    for (const std::string& name : names) {
      const auto version = versions.find(name + '/');
      if (version == versions.end()) continue;
      fail(ErrorKind::invalid,
           "cannot {} {}, which the container uses for the version '{}'; name another place, or "
           "remove the version with railyard prune",
           verb_, root.child(name).text(), version->second);
    }
  }

  void check_unreadable(Store& container, const std::set<std::string>& names) const {
    for (const std::string& name : names) {
      if (!has_folder(container, name + '/') ||
          has_folder(container, fmt::format("{}/{}", name, layout::home)))
        continue;
      fail(ErrorKind::invalid,
           "cannot {} {}, which may be a version's folder, as the log of {} cannot be read; name "
           "another place, or see what railyard verify says",
           verb_, container.url(name), container.url(""));
    }
  }

  EngineHandle& engine_;
  Location top_;
  std::unique_ptr<Store> store_;
  std::string_view verb_;
  std::string base_;  ///< A folder's key below `top_`, like the keys of `names_`.
  Names names_;
  const Plan* plan_ = nullptr;
  const Sources* sources_ = nullptr;
};

// False if the container's log is unreadable, or if the container has left the pool whose targets
// it names.
bool can_be_destroyed(EngineHandle& engine, const Location& root) {
  try {
    const OpenedContainer opened(engine, root);
    if (!opened.exists) return !last_record(*opened.store).empty();
    const std::vector<VersionRecord> versions = opened.container.versions();
    return pool_of(*opened.store) != nullptr ||
           std::ranges::all_of(versions, [](const VersionRecord& version) {
             return version.transfer.placement.targets == Placement().targets;
           });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    return false;
  }
}

void refuse_removing_target(EngineHandle& engine, const Location& to_remove,
                            const Location& target) {
  if (const auto pool = pool_of_target(engine, target)) {
    fail(ErrorKind::invalid,
         "will not remove {}, as {} is a target of the pool {}; use railyard cont destroy or "
         "railyard pool destroy there",
         to_remove.text(), target.text(), pool->location.text());
  }
}

void refuse_removing_container(EngineHandle& engine, const Location& to_remove,
                               const Location& root) {
  if (!root.is_root()) refuse_removing_target(engine, to_remove, root.parent());
  if (!can_be_destroyed(engine, root)) return;
  const bool is_pool = root.name() == Pool::home;
  fail(ErrorKind::invalid, "will not remove {0}, as {1} is a {2}; run railyard {3} destroy {1}",
       to_remove.text(), (is_pool ? root.parent() : root).text(), is_pool ? "pool" : "container",
       is_pool ? "pool" : "cont");
}

void refuse_removing_containers_in(EngineHandle& engine, const Location& to_remove) {
  const std::string home = fmt::format("/{}", layout::home);
  std::set<std::string> seen;
  const auto place_of = [&](std::string_view folder) {
    return folder.empty() ? to_remove : to_remove.child(without_slash(folder));
  };
  engine.open(to_remove)->list("", Listing::all_names, [&](const ObjectInfo& info) {
    if (name_in_parent(info.key) == Pool::marker)
      refuse_removing_target(engine, to_remove, place_of(parent_of(info.key)));
    const std::size_t root_bytes = ('/' + info.key).find(home);
    if (root_bytes != std::string::npos && seen.insert(info.key.substr(0, root_bytes)).second)
      refuse_removing_container(engine, to_remove, place_of(info.key.substr(0, root_bytes)));
    return true;
  });
}

}  // namespace

void refuse_changing_versions(EngineHandle& engine, const Location& folder) {
  Changes(engine, folder, "write in").check();
}

void refuse_changing_versions(EngineHandle& engine, const Location& destination, const Plan& plan,
                              const Sources& sources) {
  // Only a restore reads from a container's store, which is followed by its targets.
  auto* first = sources.empty() ? nullptr : dynamic_cast<Store*>(sources.front());
  const bool restores = first != nullptr && &home_of(*first) != first;
  if (restores && std::ranges::any_of(sources, [&](const Source* source) {
        return source->url("") == destination.text();
      })) {
    fail(ErrorKind::invalid,
         "cannot restore into {}, which the container uses; name another folder",
         destination.text());
  }
  Changes changes(engine, destination, "write in");
  changes.add_plan(plan, sources);
  changes.check();
}

void refuse_removing_versions(EngineHandle& engine, const Location& to_remove, bool is_folder) {
  // A `.railyard` with no record left is only the remains of a container, and may be removed.
  const bool is_remains = is_folder && to_remove.name() == home_name() && !to_remove.is_root() &&
                          last_record(*engine.open(to_remove.parent())).empty();
  Changes changes(engine, is_folder && !is_remains ? to_remove : to_remove.parent(), "change");
  if (!is_folder) changes.add_below(to_remove.name());
  changes.check();
  if (is_folder) refuse_removing_containers_in(engine, to_remove);
}

void refuse_removing_versions(EngineHandle& engine, const Location& folder,
                              const std::vector<std::string>& keys) {
  Changes changes(engine, folder, "change");
  for (const std::string& key : keys) {
    for (std::string_view part = key; !part.empty(); part = parent_of(part))
      changes.add_below(part);
  }
  changes.check();
}

}  // namespace railyard
