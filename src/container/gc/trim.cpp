#include "container/gc/trim.hpp"

#include <set>

#include "cluster/rendezvous.hpp"
#include "container/format/layout.hpp"
#include "container/pool/pooled_store.hpp"
#include "container/pool/targets.hpp"
#include "store/file_system_calls.hpp"

namespace railyard {
namespace {

// The keys in a folder whose record numbers are above `after`, and at most `last`.
std::vector<std::string> numbered_in(Store& store, std::string_view folder, std::uint64_t after,
                                     std::uint64_t last) {
  std::vector<std::string> keys;
  store.list(folder, Listing::folder, [&](const ObjectInfo& info) {
    const auto number = layout::number_of(info.key);
    if (number > after && number <= last) keys.push_back(info.key);
    return true;
  });
  return keys;
}

// The container's own location, and the targets that have mirrors of its records and shards.
void for_each_copy(Store& store, const std::function<void(Store&)>& visit) {
  for_each_enabled_target(store, [&](Store& target, std::uint32_t) { visit(home_of(target)); });
}

// format/log.cpp says why the anchors go first.
void remove_old_records(Store& store, const Record& newest) {
  if (newest.number <= newest.permanent_through + kept_records(newest)) return;
  const std::uint64_t last = newest.number - kept_records(newest);
  store.remove(numbered_in(store, layout::anchors, 0, last));
  if (FileSystemCalls* calls = store.file_system_calls())
    calls->sync_folders({std::string(layout::anchors)});
  for_each_copy(store, [&](Store& holder) {
    std::vector<std::string> keys;
    for (std::string& folder : numbered_in(holder, layout::log, newest.permanent_through, last)) {
      keys.push_back(folder + "record");
      keys.push_back(std::move(folder));
    }
    ignore_races([&] { holder.remove(keys); });
  });
}

// A record takes catalogue shards only from the one before it, or writes them under its own number.
// So an older shard that the newest record does not reach is never reached again.
void remove_old_catalogues(Store& store, std::uint64_t newest, const std::set<std::string>& live) {
  for_each_copy(store, [&](Store& holder) {
    std::vector<std::string> keys = numbered_in(holder, layout::catalogue, 0, newest);
    std::erase_if(keys, [&](const std::string& key) { return live.contains(key); });
    holder.remove(keys);
  });
}

}  // namespace

void trim_log(Container& container) {
  Store& store = container.store();
  std::set<std::string> live;
  std::uint64_t number = 0;
  container.read_txn([&](const Record& record, Catalogue&) {
    number = record.number;
    live.clear();
    TreeReader(store, record.catalogue, &container.shards())
        .walk({[&](const ShardRef& shard, std::optional<std::uint32_t> level) {
          return live.insert(shard.key).second && level != 0U;
        }});
  });
  container.sync_head();
  run_together(store, {[&] { remove_old_records(store, container.state()); },
                       [&] { remove_old_catalogues(store, number, live); }});
}

}  // namespace railyard
