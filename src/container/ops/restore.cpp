#include "container/ops/restore.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/membership.hpp"
#include "container/format/index.hpp"
#include "container/format/index_merge.hpp"
#include "container/format/layout.hpp"
#include "container/ops/history.hpp"
#include "container/ops/stale_files.hpp"
#include "container/ops/stored_objects.hpp"
#include "transfer/copy.hpp"
#include "transfer/path_filter.hpp"
#include "transfer/planner.hpp"

namespace railyard {
namespace {

bool is_included(const std::vector<std::string>& globs, std::string_view path) {
  return globs.empty() ||
         std::ranges::any_of(globs, [&](const auto& glob) { return matches_from_top(glob, path); });
}

// The common prefix of all paths that can match one of the globs.
std::string common_stem(const std::vector<std::string>& globs) {
  std::optional<std::string_view> stem;
  for (std::string_view glob : globs) {
    if (glob.starts_with("./")) glob.remove_prefix(2);
    glob = without_slash(glob).substr(0, glob.find_first_of("*?[\\"));
    if (stem) glob = {glob.begin(), std::ranges::mismatch(glob, *stem).in1};
    stem = glob;
  }
  return std::string(stem.value_or(""));
}

// Visits the entries that start with the stem, and the folders above them.
void scan_near(Store& store, const TreeRef& tree, const std::string& stem,
               const std::function<void(const IndexEntry&)>& visit) {
  if (stem.empty()) return scan_index(store, tree, visit);
  IndexReader index(store, tree);
  for (std::size_t length = 0; length < stem.size(); ++length) {
    const std::string above = stem.substr(0, length);
    if (const auto folder = is_folder_key(above) ? index.find(above) : std::nullopt) visit(*folder);
  }
  for (auto file = index.first_from(stem); file && file->entry.path.starts_with(stem);
       file = index.first_from(file->entry.path + '\1')) {
    visit(*file);
  }
}

void plan_restore(Plan& plan, Store& store, const VersionRecord& version, const TreeRef& tree,
                  const RestoreOptions& options, const Store& destination, const Context& context) {
  const std::string& folder = version.transfer.folder;
  const std::vector<std::string>& globs = options.include;
  Planner planner(plan, &destination, context);
  planner.choose_archive(options.archive);

  std::vector<Entry> unwanted_folders;
  bool found = false;
  std::uint64_t special_files = 0;
  std::string first_special;
  scan_near(store, tree, common_stem(globs), [&](const IndexEntry& file) {
    const Entry& entry = file.entry;
    std::erase_if(unwanted_folders,
                  [&](const Entry& above) { return !entry.path.starts_with(above.path); });
    if (!is_included(globs, entry.path)) {
      if (entry.type == FileType::folder) unwanted_folders.push_back(entry);
      return;
    }
    for (const Entry& above : std::exchange(unwanted_folders, {})) {
      planner.add(above, {}, store, folder + above.path);
    }
    found = true;
    if (entry.special == 0) return planner.add(entry, file.extents, store, folder + entry.path);
    if (special_files++ == 0) first_special = entry.path;
  });
  if (special_files > 0) {
    context.notify(printable(fmt::format("left out {} FIFOs, sockets or devices, such as {}",
                                         special_files, first_special)));
  }
  // One node's part of a version may well have no match, so only the whole tree must have one.
  if (!found && !globs.empty() && tree == version.tree) {
    fail(ErrorKind::not_found, "nothing in version '{}' of {} matches {}; check --include",
         version.transfer.name, store.url(""), join(globs, " or "));
  }
  planner.close();
}

// Identifies a restore. It includes the globs, so that ranks which each restore their own files
// into one folder do not take each other's work for a stale attempt.
std::string origin_of(const Store& store, const std::vector<std::string>& globs) {
  return store.url("") + '\0' + join(globs, "\n");
}

// `tree_of` is called only by the worker that inspects the destination.
ReplacementRequest replacement_for(const Container& container, const VersionRecord& version,
                                   const RestoreOptions& options, const RestoreGuard& guard,
                                   Store& destination, const std::function<TreeRef()>& tree_of,
                                   const std::string& node = "") {
  const auto find_stale = [&container, version, &options, &guard, &destination, tree_of] {
    const auto includes = [&](const std::string& path) {
      return is_included(options.include, path);
    };
    std::vector<Inspected> stale =
        find_stale_files(container, {version, tree_of(), includes, common_stem(options.include)},
                         destination, options.stale_files);
    std::vector<std::string> keys(stale.size());
    std::ranges::transform(stale, keys.begin(), &Inspected::key);
    if (!keys.empty()) guard.check_removal(keys);
    return stale;
  };
  return {.container = container.store().url(""),
          .version = version.transfer.name,
          .container_id = container.state().container,
          .selection = join(options.include, "\n") + node,
          .in_place = options.in_place,
          .stale_files = options.stale_files,
          .find_stale = find_stale,
          .require_readable = [&container, version](const std::vector<Extent>& extents) {
            require_readable(container, version, extents);
          }};
}

class SharedRestore final : public SharedCopy {
 public:
  SharedRestore(Store& store, const CrewRestore& request, Store& destination, Context& context)
      : SharedCopy(destination, context),
        store_(store),
        container_(store, context),
        request_(request),
        options_(request.options),
        destination_(destination),
        context_(context) {}

  void work(Crew& crew, bool afresh) override {
    const bool node_local = options_.sharing == Sharing::node_local;
    const auto own = request_.find(container_);
    const std::string chosen = crew.once("version", [&] {
      if (own && node_local) assign_nodes(crew, *own);
      return own ? encode(*own) : "";
    });
    if (chosen.empty()) return crew.commit_once([] { return ""; });
    const auto version = decode<VersionRecord>(chosen, store_.url(""));
    if (!own && !container_.open()) fail_removed(container_, version);
    read_unless_removed(container_, version, [&] {
      node_local ? work_by_node(crew, version, afresh) : work_together(crew, version, afresh);
    });
  }

 private:
  void work_together(Crew& crew, const VersionRecord& version, bool afresh) {
    const auto planning = [&](Plan& plan) {
      plan_restore(plan, store_, version, version.tree, options_, destination_, context_);
      request_.guard.check_plan(plan, store_.with_targets());
      return version.transfer.name;
    };
    share(crew.whole_team(), store_.with_targets(), origin_of(store_, options_.include), planning,
          afresh,
          replacement_for(container_, version, options_, request_.guard, destination_,
                          [version] { return version.tree; }));
    crew.commit_once([&] { return finish(); });
  }

  void assign_nodes(Crew& crew, const VersionRecord& version) {
    const PendingVersion& saved = version.transfer;
    if (saved.nodes == 0) {
      fail(ErrorKind::invalid, "version '{}' was not saved with --node-local; restore it without",
           saved.name);
    }
    const std::vector<Node> nodes = gather_membership(crew);
    if (nodes.size() != saved.nodes) {
      fail(
          ErrorKind::invalid,
          "version '{}' was saved by {} nodes, but this crew has {}; use as many nodes, or restore "
          "it without --node-local",
          saved.name, saved.nodes, nodes.size());
    }
    publish_assignments(crew, nodes);
  }

  void work_by_node(Crew& crew, const VersionRecord& version, bool afresh) {
    const NodeAssignment assignment = own_assignment(crew);
    const std::string here = destination_.url("");
    const std::string agreed =
        crew.once(assignment.team.task("folder"), [&] { return std::string(here); });
    if (agreed != here) {
      fail(ErrorKind::invalid, "ranks on one node name both {} and {}; give them the same folder",
           agreed, here);
    }
    const auto own_tree = [this, version, number = assignment.node_number] {
      return tree_of_node(store_, version, number);
    };
    const auto planning = [&](Plan& plan) {
      plan_restore(plan, store_, version, own_tree(), options_, destination_, context_);
      request_.guard.check_plan(plan, store_.with_targets());
      return version.transfer.name;
    };
    const std::string node = std::to_string(assignment.node_number);
    share(assignment.team, store_.with_targets(), origin_of(store_, options_.include) + node,
          planning, afresh,
          replacement_for(container_, version, options_, request_.guard, destination_, own_tree,
                          node));
    // No node gives up its old files before every node has its new ones.
    crew.once(assignment.team.task("arrived"), [] { return "yes"; });
    crew.once("all-arrived",
              [&] { return gather(crew, gather_membership(crew), "arrived").front(); });
    crew.once(assignment.team.task("done"), [&] { return finish(); });
    crew.once("all-done", [&] { return gather(crew, gather_membership(crew), "done").front(); });
    crew.commit_once([&] { return version.transfer.name; });
  }

  Store& store_;
  Container container_;
  const CrewRestore& request_;
  const RestoreOptions& options_;
  Store& destination_;
  Context& context_;
};

}  // namespace

void restore_version(const Container& container, const VersionRecord& version,
                     const RestoreOptions& options, Store& destination, Context& context,
                     const RestoreGuard& guard) {
  Store& store = container.store();
  const Sources sources = store.with_targets();
  Plan plan(any_remote(sources) || any_remote({&destination}), context.counters);
  plan_restore(plan, store, version, version.tree, options, destination, context);
  guard.check_plan(plan, sources);
  replace_plainly(plan, sources, origin_of(store, options.include),
                  replacement_for(container, version, options, guard, destination,
                                  [&] { return version.tree; }),
                  destination, context);
}

std::string restore_with_crew(Store& store, const CrewRestore& request, Store& destination,
                              const WorkerSetup& worker, Context& context) {
  SharedRestore restore(store, request, destination, context);
  const RestoreOptions& options = request.options;
  const std::string globs = join(options.include, " ");
  const std::string command_signature =
      fmt::format("restore {} {} {}{}{}{}", store.url(""), options.name, globs,
                  options.archive ? " --archive" : "", options.in_place ? " --in-place" : "",
                  options.stale_files == StaleFiles::remove ? " --delete"
                  : options.stale_files == StaleFiles::keep ? " --merge"
                                                            : "");
  if (options.sharing != Sharing::node_local) {
    return run_collective(destination, crew_home_for("restore " + globs), command_signature, worker,
                          restore, context);
  }
  const std::string home = layout::crew_home("restore-" + short_digest(request.job));
  return run_collective(store, home, command_signature, worker, restore, context);
}

}  // namespace railyard
