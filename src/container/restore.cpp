#include "container/restore.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "container/history.hpp"
#include "container/index.hpp"
#include "container/layout.hpp"
#include "container/union.hpp"
#include "transfer/copy.hpp"
#include "transfer/planner.hpp"
#include "transfer/roll_call.hpp"

namespace railyard {
namespace {

bool matches(std::string_view glob, std::string_view path) {
  if (glob.starts_with("./")) glob.remove_prefix(2);
  const std::string pattern(without_slash(glob));
  const std::string name(without_slash(path));
  return ::fnmatch(pattern.c_str(), name.c_str(), FNM_LEADING_DIR) == 0;
}

// What every path that matches starts with.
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
void scan_near(Store& store, const ShardRef& tree, const std::string& stem,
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

void plan_restore(Plan& plan, Store& store, const VersionRecord& version, const ShardRef& tree,
                  const std::vector<std::string>& globs, const Store& destination,
                  const Context& context) {
  const std::string& folder = version.transfer.folder;
  Planner planner(plan, &destination, context);

  std::vector<Entry> unwanted_folders;
  bool found = false;
  scan_near(store, tree, common_stem(globs), [&](const IndexEntry& file) {
    const Entry& entry = file.entry;
    std::erase_if(unwanted_folders,
                  [&](const Entry& above) { return !entry.path.starts_with(above.path); });
    if (!globs.empty() &&
        std::ranges::none_of(globs, [&](const auto& glob) { return matches(glob, entry.path); })) {
      if (entry.type == FileType::folder) unwanted_folders.push_back(entry);
      return;
    }
    for (const Entry& above : std::exchange(unwanted_folders, {})) {
      planner.add(above, {}, store, folder + above.path);
    }
    planner.add(entry, file.extents, store, folder + entry.path);
    found = true;
  });
  // One node may well have no match.
  if (!found && !globs.empty() && tree == version.tree) {
    fail(ErrorKind::not_found, "nothing in version '{}' of {} matches {}; check --include",
         version.transfer.name, store.locate(""), join(globs, " or "));
  }
  planner.close();
}

// Ranks that each restore their own files into one folder must not take each other for stale.
std::string origin_of(const Store& store, const std::vector<std::string>& globs) {
  return store.locate("") + '\0' + join(globs, "\n");
}

class SharedRestore final : public SharedCopy {
 public:
  SharedRestore(Store& store, const CrewRestore& request, Store& destination, Context& context)
      : SharedCopy(destination, context),
        store_(store),
        request_(request),
        destination_(destination),
        context_(context) {}

  void work(Crew& crew, bool afresh) override {
    const auto own = request_.find();
    const std::string chosen = crew.once("version", [&] {
      if (own && request_.node_local) assign_nodes(crew, *own);
      return own ? encode(*own) : "";
    });
    if (chosen.empty()) return crew.conclude([] { return ""; });
    const auto version = decode<VersionRecord>(chosen, store_.locate(""));
    read_unless_removed(Container(store_, context_), version, [&] {
      request_.node_local ? work_by_node(crew, version, afresh)
                          : work_together(crew, version, afresh);
    });
  }

 private:
  void work_together(Crew& crew, const VersionRecord& version, bool afresh) {
    const auto planning = [&](Plan& plan) {
      plan_restore(plan, store_, version, version.tree, request_.globs, destination_, context_);
      return version.transfer.name;
    };
    share(crew.whole_team(), store_.with_targets(), origin_of(store_, request_.globs), planning,
          afresh);
    crew.conclude([&] { return finish(); });
  }

  void assign_nodes(Crew& crew, const VersionRecord& version) {
    const Reservation& saved = version.transfer;
    if (saved.nodes == 0) {
      fail(ErrorKind::invalid, "version '{}' was not saved with --node-local; restore it without",
           saved.name);
    }
    const std::vector<Node> nodes = call_the_roll(crew);
    if (nodes.size() != saved.nodes) {
      fail(
          ErrorKind::invalid,
          "version '{}' was saved by {} nodes, but this crew has {}; use as many nodes, or restore "
          "it without --node-local",
          saved.name, saved.nodes, nodes.size());
    }
    post_places(crew, nodes);
  }

  void work_by_node(Crew& crew, const VersionRecord& version, bool afresh) {
    const Place place = own_place(crew);
    const std::string here = destination_.locate("");
    const std::string agreed =
        crew.once(place.team.task("folder"), [&] { return std::string(here); });
    if (agreed != here) {
      fail(ErrorKind::invalid, "ranks on one node name both {} and {}; give them the same folder",
           agreed, here);
    }
    const auto planning = [&](Plan& plan) {
      plan_restore(plan, store_, version, tree_of_node(store_, version, place.node_number),
                   request_.globs, destination_, context_);
      return version.transfer.name;
    };
    share(place.team, store_.with_targets(),
          origin_of(store_, request_.globs) + std::to_string(place.node_number), planning, afresh);
    crew.once(place.team.task("done"), [&] { return finish(); });
    crew.once("all-done", [&] { return gather(crew, call_the_roll(crew), "done").front(); });
    crew.conclude([&] { return version.transfer.name; });
  }

  Store& store_;
  const CrewRestore& request_;
  Store& destination_;
  Context& context_;
};

}  // namespace

void restore_version(Store& store, const VersionRecord& version,
                     const std::vector<std::string>& globs, Store& destination, Context& context) {
  const Sources sources = store.with_targets();
  Plan plan(any_remote(sources) || any_remote({&destination}), context.tally);
  plan_restore(plan, store, version, version.tree, globs, destination, context);
  copy_plainly(plan, sources, origin_of(store, globs), destination, context);
}

std::string restore_with_crew(Store& store, const CrewRestore& request, Store& destination,
                              const WorkerSetup& worker, Context& context) {
  SharedRestore restore(store, request, destination, context);
  const std::string globs = join(request.globs, " ");
  const std::string layout = fmt::format("restore {} {} {}", store.locate(""), request.name, globs);
  if (!request.node_local) {
    return serve(destination, crew_home_for("restore " + globs), layout, worker, restore, context);
  }
  const std::string home = layout::crew_home("restore-" + short_digest(request.job));
  return serve(store, home, layout, worker, restore, context);
}

}  // namespace railyard
