// Client::copy, which decides what lands where.

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "client/call.hpp"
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
  void add(Call& call, const Location& location, bool recursive) {
    auto [store, info] = find(call, location, {.prefer_folder = recursive});
    const bool folder = info.type == FileType::folder;
    if (folder && !recursive) {
      fail(ErrorKind::invalid, "{} is a folder; -r copies all that it holds", location.text());
    }
    const auto [known, fresh] = numbers_.try_emplace(store->locate(""), stores.size());
    if (fresh) {
      stores.push_back(store.get());
      owned_.push_back(std::move(store));
    }
    all.push_back({location, stores[known->second], known->second, std::move(info),
                   location.name() + (folder ? "/" : "")});
  }

  std::vector<Item> all;
  Sources stores;

 private:
  std::vector<std::unique_ptr<Store>> owned_;
  std::map<std::string, std::uint32_t> numbers_;
};

// The folder that the items' paths are below.
Location settle_paths(Call& call, std::vector<Item>& items, const Location& destination) {
  const auto present = call.open(destination)->stat("", true);
  const bool is_folder = present && present->type == FileType::folder;
  Item& first = items.front();
  if (items.size() == 1 && first.info.type != FileType::folder && !is_folder &&
      !destination.names_folder) {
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
  Location target = folder;
  if (!item.path.empty()) {
    target.path += target.is_root() && target.bucket ? "" : "/";
    target.path += without_slash(item.path);
  }
  const Location source = item.location.resolved();
  const bool is_tree = item.info.type == FileType::folder;
  if (source.contains(target) && (is_tree || target.contains(source))) {
    fail(ErrorKind::invalid, "cannot copy {} into itself; name another destination", source.text());
  }
}

}  // namespace

Summary Client::copy(const std::vector<std::string>& sources, std::string_view destination,
                     const CopyOptions& options, const Monitor& monitor) const {
  if (sources.empty()) fail(ErrorKind::invalid, "there is nothing to copy; name a source");
  Call call(state_->config, state_->on_notice, *monitor.state_);
  const Location to = Location::parse(destination);
  Items items;
  for (const std::string& source : sources)
    items.add(call, Location::parse(source), options.recursive);
  const Location folder = settle_paths(call, items.all, to);
  const auto store = call.open(folder);

  Plan plan(any_remote(items.stores) || any_remote({store.get()}), call.context().tally);
  Planner planner(plan, store.get(), call.context());
  std::string origin;
  for (const Item& item : items.all) {
    refuse_copy_onto_itself(item, folder);
    origin += item.location.text() + '\0' + item.path + '\0';
    if (item.info.type != FileType::folder) {
      planner.add_file(*item.store, item.number, item.info, item.path);
    } else if (!planner.add_tree(*item.store, item.number, "", item.path)) {
      fail(ErrorKind::not_found, "there is nothing at {}; check the name", item.location.text());
    }
  }
  planner.close();
  copy_plainly(plan, items.stores, origin, *store, call.context());
  return call.summary();
}

}  // namespace railyard
