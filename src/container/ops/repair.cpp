#include "container/ops/repair.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "container/format/btree_order.hpp"
#include "container/format/layout.hpp"
#include "container/format/log.hpp"
#include "container/format/object_writer.hpp"
#include "container/pool/pooled_store.hpp"
#include "data/degraded_read.hpp"
#include "store/memory_payload.hpp"

namespace railyard {
namespace {

// The enabled stores that hold copies of records and shards. The container's own location is first,
// with nothing routed or mirrored.
Stores copies_of(Store& store) {
  Stores stores = store.with_targets();
  stores.front() = &home_of(store);
  std::erase_if(stores, [](Store* target) { return !target->is_enabled(); });
  return stores;
}

void put_file(Store& store, const FileSpec& file, std::string_view bytes) {
  const auto writer = store.writer("0");
  MemoryPayload payload(bytes);
  writer->put(file, payload);
  writer->flush();
}

/// Checks each store's copy of `key`. Returns the bytes of an intact one, if there is any.
std::optional<std::string> check_copies(
    const Stores& stores, const std::string& key, bool repair, ScrubResult& result,
    const std::function<void(const std::string&, const std::string&)>& check) {
  std::optional<std::string> intact;
  Stores lacking;
  for (Store* store : stores) {
    try {
      const bool found = get_checked(*store, key, [&](const std::string& bytes) {
        check(bytes, store->url(key));
        intact = bytes;
      });
      if (!found) fail_damaged(store->url(key), "it is missing");
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      result.faults.emplace_back(error.what());
      lacking.push_back(store);
    }
  }
  result.readable = result.readable && intact;
  if (!repair || !intact) return intact;
  for (Store* store : lacking) put_durably(*store, {{key, *intact}});
  result.repaired += lacking.size();
  return intact;
}

// Returns a shard with no rows if no copy can be read.
Shard check_shard(const Stores& stores, const ShardRef& reference,
                  std::optional<std::uint32_t> level, bool repair, ScrubResult& result) {
  Shard shard;
  check_copies(stores, reference.key, repair, result,
               [&](const std::string& frame, const std::string& location) {
                 shard = parse_shard(frame, reference, level, location);
               });
  return shard;
}

void check_below(const Stores& stores, const Shard& shard, const std::string& key, bool repair,
                 ScrubResult& result) {
  if (shard.level == 0) return;
  for (const Row& row : shard.rows) {
    const auto reference = decode<ShardRef>(row.value, key);
    require_inside_container(reference, key);
    const Shard child = check_shard(stores, reference, shard.level - 1, repair, result);
    if (!child.rows.empty()) require_in_key_range(child, shard, row, key);
    check_below(stores, child, reference.key, repair, result);
  }
}

}  // namespace

ScrubResult check_object(const Extent& object, const Stores& stores, bool repair,
                         const Context& context) {
  const bool coded = object.layout == Layout::coded;
  const std::uint64_t bytes = object.fragment_bytes();
  // A replicated object needs room for two copies: first an intact one, then the one being checked.
  const Buffer buffer =
      context.buffers.acquire(bytes * (coded ? object.targets.size() : 2), context.stop);
  ScrubResult result;
  // The default code needs one survivor, as replication does.
  Survivors survivors(coded ? object.code() : ErasureCode{});
  std::vector<std::uint32_t> lost;
  const auto fragment_of = [&](std::uint32_t number) {
    return buffer.span().subspan((coded ? number : survivors.numbers().size()) * bytes, bytes);
  };
  for (std::uint32_t number = 0; number < object.targets.size(); ++number) {
    const std::span<char> fragment = fragment_of(number);
    if (const auto fault = read_fragment(object, stores, number, fragment)) {
      result.faults.emplace_back(fault->what());
      lost.push_back(number);
    } else {
      survivors.add(number, as_view(fragment));
    }
  }
  result.readable = survivors.are_enough();
  if (!repair || !result.readable || lost.empty()) return result;

  const auto store_of = [&](std::uint32_t number) -> Store& {
    return target_of(stores, object.targets[number]);
  };
  // Rebuilt fragments get the permissions of a surviving one. S3 reports none, and the bytes may be
  // private, so the mode is then 0600.
  const auto model = store_of(survivors.numbers().front()).stat(object.key, false);
  Attributes access = model ? model->attributes : Attributes{};
  if (access.mode == Attributes::unknown) access.mode = 0600;

  std::erase_if(lost, [&](std::uint32_t number) { return !store_of(number).is_enabled(); });
  if (coded) {
    std::vector<std::span<char>> outputs;
    std::ranges::transform(lost, std::back_inserter(outputs), fragment_of);
    survivors.rebuild(lost, outputs);
  }
  for (const std::uint32_t number : lost) {
    put_file(store_of(number), spec_of_fragment(object.key, bytes, access),
             as_view(coded ? fragment_of(number) : buffer.span().first(bytes)));
  }
  result.repaired = lost.size();
  return result;
}

ScrubResult check_shards(Store& store, const ShardRef& root, bool repair) {
  ScrubResult result;
  const Stores stores = copies_of(store);
  if (stores.size() > 1 && !is_folder_key(root.key) && !validate_relative_path(root.key))
    check_below(stores, check_shard(stores, root, std::nullopt, repair, result), root.key, repair,
                result);
  return result;
}

ScrubResult check_records(Store& store, const Record& newest, bool repair) {
  ScrubResult result;
  const Stores stores = copies_of(store);
  if (stores.size() == 1) return result;
  for (const std::uint64_t number : std::set<std::uint64_t, std::greater<>>{newest.number, 1}) {
    check_copies(stores, layout::record(number), repair, result,
                 [&](const std::string& text, const std::string& location) {
                   if (parse_record(text, location).container != newest.container)
                     fail_damaged(location, "it is another container's");
                 });
  }
  return result;
}

std::size_t restore_log(Store& store) {
  const Stores stores = copies_of(store);
  Store& home = *stores.front();
  std::set<std::uint64_t, std::greater<>> numbers;
  for (Store* target : std::span(stores).subspan(1)) {
    for (const std::string& folder : folders_in(*target, layout::log)) {
      if (const auto number = parse_unsigned(name_in_parent(folder))) numbers.insert(*number);
    }
  }

  const auto read = [](Store& from, std::uint64_t number) -> std::optional<Record> {
    try {
      return read_record(from, number);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      return std::nullopt;
    }
  };
  // A target that was disabled may still have the log of a container that has been destroyed since.
  std::map<Store*, Record> latest;
  for (const std::uint64_t number : numbers) {
    for (Store* holder : stores) {
      if (latest.contains(holder)) continue;
      if (auto record = read(*holder, number)) latest[holder] = std::move(*record);
    }
  }
  if (latest.empty()) return 0;
  const auto time_of = [](const auto& entry) { return entry.second.time_ns; };
  const std::string id =
      (latest.contains(&home) ? latest.at(&home)
                              : std::ranges::max_element(latest, {}, time_of)->second)
          .container;

  // A target that was away still has records that have been trimmed since.
  std::erase_if(numbers, [&](std::uint64_t number) {
    return std::ranges::any_of(latest, [&](const auto& entry) {
      const Record& last = entry.second;
      return last.container == id && number > last.permanent_through &&
             number + kept_records(last) <= last.number &&
             std::ranges::all_of(latest,
                                 [&](const auto& each) { return each.second.container == id; });
    });
  });

  std::uint64_t newest = 0;
  std::size_t restored = 0;
  for (const std::uint64_t number : numbers) {
    bool is_home = read(home, number).has_value();
    for (Store* target : std::span(stores).subspan(1)) {
      const bool has_foreign_log = latest.contains(target) && latest.at(target).container != id;
      const auto copy = is_home && !has_foreign_log ? std::nullopt : read(*target, number);
      if (copy && copy->container != id) {
        remove_tree(*target, parent_of(layout::record(number)));
      } else if (copy && !std::exchange(is_home, true)) {
        const std::string key = layout::record(number);
        get_checked(*target, key, [&](const std::string& bytes) {
          std::ignore = parse_record(bytes, target->url(key));
          put_durably(home, {{key, bytes}});
        });
        ++restored;
      }
    }
    if (is_home) newest = std::max(newest, number);
  }
  if (restored > 0) write_hint(home, std::max(newest, read_hint(home).value_or(0)));
  return restored;
}

}  // namespace railyard
