// Client::copy, which decides each source's destination.

#include <algorithm>
#include <map>

#include "api/call.hpp"
#include "api/version_guard.hpp"
#include "base/error.hpp"
#include "transfer/copy.hpp"
#include "transfer/planner.hpp"

namespace railyard {
namespace {

struct Item {
  Location location;
  Store* store = nullptr;
  std::uint32_t number = 0;
  ObjectInfo info;
  std::string path;  ///< Its key in the destination.
};

/// The sources of a copy. Files of one folder share a store.
class Items {
 public:
  /// In a crew, the other workers must be told of a source that this worker cannot find. So the
  /// error is deferred until it has joined them, and the source's type is guessed from `recursive`.
  void add(Call& call, const Location& location, const CopyOptions& options) {
    try {
      add(find(call, location, {.prefer_folder = options.recursive}), location, options.recursive);
    } catch (const Error& error) {
      if (options.sharing == Sharing::alone || error.kind() == ErrorKind::invalid) throw;
      failure = failure.value_or(error);
      const ObjectInfo guess{.type = options.recursive ? FileType::folder : FileType::file};
      add({call.open(location), guess}, location, options.recursive);
    }
  }

  std::vector<Item> all;
  Stores stores;
  std::optional<Error> failure;

 private:
  void add(Found found, const Location& location, bool recursive) {
    auto& [store, info] = found;
    const bool folder = info.type == FileType::folder;
    if (folder && !recursive) {
      fail(ErrorKind::invalid, "{} is a folder; -r copies all that it holds", location.text());
    }
    const auto [known, fresh] = numbers_.try_emplace(store->url(""), stores.size());
    if (fresh) {
      stores.push_back(store.get());
      owned_.push_back(std::move(store));
    }
    all.push_back({location, stores[known->second], known->second, std::move(info),
                   location.name() + (folder ? "/" : "")});
  }

  std::vector<std::unique_ptr<Store>> owned_;
  std::map<std::string, std::uint32_t> numbers_;
};

bool is_prefix(Store& store) {
  try {
    return !is_empty_folder(store, "");
  } catch (const Error& error) {
    // Credentials that may only write can still upload one object.
    if (error.kind() != ErrorKind::denied) throw;
    return false;
  }
}

// Sets each item's path in the destination, and returns the folder that the paths are below.
Location assign_paths(Call& call, std::vector<Item>& items, const Location& destination) {
  const auto store = call.open(destination);
  const auto present = store->stat("", true);
  const bool is_folder = present && present->type == FileType::folder;
  Item& first = items.front();
  if (items.size() == 1 && first.info.type != FileType::folder && !is_folder &&
      !destination.names_folder && !(destination.bucket && is_prefix(*store))) {
    first.path = destination.name();
    return destination.parent();
  }
  if (present && !is_folder) {
    fail(ErrorKind::conflict, "{} is a file; name a folder to copy into", destination.text());
  }
  if (items.size() == 1 && first.info.type == FileType::folder) first.path.clear();

  std::ranges::sort(items, {}, &Item::path);
  const auto twin = std::ranges::adjacent_find(items, {}, &Item::path);
  if (twin != items.end()) {
    fail(ErrorKind::invalid, "{} and {} would land on the same name; copy them one at a time",
         twin->location.text(), std::next(twin)->location.text());
  }
  return destination.resolved();
}

void refuse_copy_onto_itself(const Item& item, const Location& folder) {
  const Location target = item.path.empty() ? folder : folder.child(without_slash(item.path));
  const Location source = item.location.resolved();
  const bool is_tree = item.info.type == FileType::folder;
  if (source.contains(target) && (is_tree || target.contains(source))) {
    fail(ErrorKind::invalid, "cannot copy {} into itself; name another destination", source.text());
  }
  // `cp -r a .` would put a/a/x onto a/x.
  if (!is_tree || !target.contains(source)) return;
  const std::string inner = target.path_to(source);
  if (item.store->stat(inner, false) || !is_empty_folder(*item.store, inner + '/')) {
    fail(ErrorKind::invalid,
         "copying {} to {} would overwrite the source; name another destination", source.text(),
         target.text());
  }
}

void plan_copy(Plan& plan, const Items& items, const Store& destination, const Context& context) {
  Planner planner(plan, &destination, context);
  for (const Item& item : items.all) {
    if (item.info.type != FileType::folder) {
      planner.add_file(*item.store, item.number, item.info, item.path);
    } else if (!planner.add_tree(*item.store, item.number, "", item.path)) {
      fail(ErrorKind::not_found, "there is nothing at {}; check the name", item.location.text());
    }
  }
  planner.close();
}

class CrewCopy final : public SharedCopy {
 public:
  CrewCopy(Call& call, const Items& items, std::string origin, Location folder, Store& destination)
      : SharedCopy(destination, call.context()),
        call_(call),
        items_(items),
        origin_(std::move(origin)),
        folder_(std::move(folder)),
        destination_(destination) {}

  void run(const WorkerSetup& worker, Context& context) {
    refuse_changing_versions(call_, folder_);
    std::string names;
    std::string sources;
    for (const Item& item : items_.all) {
      names += item.path + '\0';
      sources += ' ' + describe_source(*item.store, item.info.key);
    }
    if (items_.all.size() > 1)
      sources = fmt::format(" {} sources {}", items_.all.size(), short_digest(sources));
    run_collective(destination_, crew_home_for("cp " + names), "cp" + sources, worker, *this,
                   context);
  }

  void work(Crew& crew, bool afresh) override {
    if (items_.failure) throw Error(*items_.failure);
    const auto planning = [&](Plan& plan) {
      plan_copy(plan, items_, destination_, crew.context());
      refuse_changing_versions(call_, folder_, plan, items_.stores);
      return "";
    };
    share(crew.whole_team(), items_.stores, origin_, planning, afresh);
    crew.commit_once([&] { return finish(); });
  }

 private:
  Call& call_;
  const Items& items_;
  std::string origin_;
  Location folder_;
  Store& destination_;
};

}  // namespace

Summary Client::copy(const std::vector<std::string>& sources, std::string_view destination,
                     const CopyOptions& options, const Monitor& monitor) const {
  if (sources.empty()) fail(ErrorKind::invalid, "there is nothing to copy; name a source");
  if (options.sharing == Sharing::node_local) {
    fail(ErrorKind::invalid, "only a save or a restore can be node-local");
  }
  Call call(state_->config, state_->on_notice, *monitor.state_);
  const Location to = Location::parse(destination);
  Items items;
  for (const std::string& source : sources) items.add(call, Location::parse(source), options);
  const Location folder = assign_paths(call, items.all, to);
  refuse_object_at(call, folder);
  const auto store = call.open(folder);

  std::string origin;
  for (const Item& item : items.all) {
    refuse_copy_onto_itself(item, folder);
    origin += item.location.text() + '\0' + item.path + '\0';
  }

  Context& context = call.context();
  if (options.sharing == Sharing::collective) {
    CrewCopy(call, items, origin, folder, *store).run(worker_for(state_->config, folder), context);
  } else {
    Plan plan(any_remote(items.stores) || any_remote({store.get()}), context.counters);
    plan_copy(plan, items, *store, context);
    refuse_changing_versions(call, folder, plan, items.stores);
    copy_plainly(plan, items.stores, origin, *store, context);
  }
  return call.summary();
}

}  // namespace railyard
