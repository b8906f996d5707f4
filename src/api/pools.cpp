#include "railyard/pools.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "api/call.hpp"
#include "api/describe.hpp"
#include "api/version_guard.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/value_syntax.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/gc/destroy.hpp"
#include "container/ops/repair.hpp"
#include "container/pool/pool.hpp"
#include "container/pool/pooled_store.hpp"
#include "io/parallel.hpp"
#include "store/posix/group_access.hpp"

namespace railyard {
namespace {

[[noreturn]] void fail_no_pool(const Location& location) {
  fail(ErrorKind::not_found, "there is no pool at {}; check the location", location.text());
}

Pool require_pool(Call& call, const Location& location) {
  auto pool = has_pool_record(*call.open(location)) ? find_pool(call, location) : std::nullopt;
  if (!pool) fail_no_pool(location);
  return std::move(*pool);
}

std::uint64_t quota_from(const std::string& text) {
  const std::uint64_t bytes = parse_size(text).value_or(0);
  if (bytes == 0 && !text.empty()) {
    fail(ErrorKind::invalid, "--quota takes a size above zero, such as 500G, not '{}'", text);
  }
  return bytes;
}

std::string group_from(const std::string& name, const Location& pool) {
  if (name.empty()) return {};
  if (pool.bucket) {
    fail(ErrorKind::invalid,
         "{} is in S3, which has no Unix groups; drop --group, and give the bucket a policy",
         pool.text());
  }
  return std::to_string(posix::group_id(name));
}

void add_targets(Call& call, const Pool& pool, PoolInfo& info) {
  for (std::uint32_t number = 1; number <= pool.targets.size(); ++number) {
    const PoolTarget& target = pool.targets[number - 1];
    info.targets.push_back({number, target.location, target.endpoints});
  }
  parallel_for(info.targets.size(), info.targets.size(), [&](std::size_t index) {
    TargetInfo& target = info.targets[index];
    target.problem = probe_target(call, pool, target.number).value_or("");
  });
  if (info.targets.empty()) info.targets.push_back({0, info.location});
}

void add_space(PoolInfo& info) {
  std::set<dev_t> file_systems;
  for (TargetInfo& target : info.targets) {
    if (!target.problem.empty() || !target.location.starts_with('/')) continue;
    std::error_code unknown;
    const auto space = std::filesystem::space(target.location, unknown);
    struct stat status{};
    if (unknown || ::stat(target.location.c_str(), &status) != 0) continue;
    target.space = Space{space.capacity, space.available};
    if (!file_systems.insert(status.st_dev).second) continue;
    const Space before = info.space.value_or(Space{});
    info.space = Space{before.total_bytes + space.capacity, before.free_bytes + space.available};
  }
}

// The labels of containers that are on the targets, but missing from the pool's own location.
std::set<std::string> lost_labels(Call& call, const Pool& pool, const PoolInfo& info,
                                  const std::vector<std::string>& labels) {
  std::set<std::string> lost;
  for (const TargetInfo& target : info.targets) {
    if (target.number == 0 || !target.problem.empty()) continue;
    for (const std::string& label : labels_in(*open_target(call, pool, target.number))) {
      if (std::ranges::count(labels, label) == 0) lost.insert(label);
    }
  }
  return lost;
}

// Whether a target lacks mirrors of the log or of an index. One that was unavailable for a while
// may have the newest record, and yet lack the indexes written meanwhile.
bool lacks_mirrors(const Container& container) {
  Store& store = container.store();
  const Stores stores = store.with_targets();
  if (stores.size() == 1) return false;
  if (!check_records(store, container.state(), false).faults.empty()) return true;
  std::vector<std::string> roots;
  container.read_txn([&](const Record&, Catalogue& catalogue) {
    for (const VersionRecord& version : catalogue.in_use()) roots.push_back(version.tree.key);
  });
  std::atomic<bool> lacks = false;
  parallel_for(roots.size(), concurrency_for(stores), [&](std::size_t index) {
    for (Store* target : stores) {
      if (!lacks && !roots[index].empty() && !target->stat(roots[index], false)) lacks = true;
    }
  });
  return lacks;
}

PoolInfo describe_pool(Call& call, const Pool& pool) {
  PoolInfo info{.location = pool.location.text(), .id = pool.id, .endpoints = pool.endpoints};
  if (const auto group = pool.group_id()) info.group = posix::group_name(*group);
  if (pool.quota_bytes > 0) info.quota_bytes = pool.quota_bytes;
  add_targets(call, pool, info);
  add_space(info);

  const bool degraded = std::ranges::any_of(
      info.targets, [](const TargetInfo& target) { return !target.problem.empty(); });
  const std::vector<std::string> labels = labels_in(call, pool);
  std::set<std::string> to_repair = lost_labels(call, pool, info, labels);
  info.container_count = labels.size() + to_repair.size();
  for (const std::string& label : labels) {
    try {
      const Opened opened(call, pool.location.child(label));
      if (!opened.exists) {
        --info.container_count;
        continue;
      }
      info.used_bytes += stored_bytes(opened.container);
      if (degraded || lacks_mirrors(opened.container)) to_repair.insert(label);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      to_repair.insert(label);
    }
  }
  info.to_repair.assign(to_repair.begin(), to_repair.end());
  info.needs_repair = degraded || !to_repair.empty();
  return info;
}

// A container that is damaged, or half destroyed, must not hide the others.
std::vector<ContainerInfo> describe_containers(Call& call, const Pool& pool) {
  std::vector<std::string> labels = labels_in(call, pool);
  std::ranges::sort(labels);
  std::vector<ContainerInfo> found;
  for (const std::string& label : labels) {
    const Location location = pool.location.child(label);
    try {
      const Opened opened(call, location);
      if (!opened.exists) continue;
      found.push_back(describe_container(opened.container, location, pool.location.text()));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      call.context().notify(error.what());
      found.push_back({.location = location.text(), .label = label, .pool = pool.location.text()});
    }
  }
  return found;
}

// The first record goes first: without it, the location no longer counts as a pool.
void remove_pool_record(Call& call, const Location& location) {
  const auto record = call.open(location.child(Pool::home));
  record->remove({layout::record(1)});
  remove_tree(*record, "");
  remove_root_if_empty(*call.open(location));
}

}  // namespace

PoolInfo Pools::create(std::string_view pool, const PoolOptions& options,
                       const Monitor& monitor) const {
  Call call(client_, monitor);
  Pool wanted{.location = Location::parse(pool).resolved(),
              .quota_bytes = quota_from(options.quota),
              .endpoints = options.endpoints};
  wanted.group = group_from(options.group, wanted.location);
  for (const std::string& target : options.targets) {
    wanted.targets.push_back(PoolTarget::parse(target));
    const Location place = Location::parse(wanted.targets.back().location);
    // A bucket may lie behind other endpoints than the call's.
    if (wanted.targets.back().endpoints.empty()) refuse_changing_versions(call, place);
  }
  refuse_changing_versions(call, wanted.location);
  refuse_object_at(call, wanted.location);
  const auto root = call.open(wanted.location);
  require_folder_or_nothing(*root);
  if (highest_record_number(*root)) {
    fail(ErrorKind::conflict, "{} is a container; give the pool a place of its own", root->url(""));
  }
  return describe_pool(call, create_pool(call, std::move(wanted)));
}

PoolInfo Pools::query(std::string_view pool, const Monitor& monitor) const {
  Call call(client_, monitor);
  return describe_pool(call, require_pool(call, Location::parse(pool).resolved()));
}

std::vector<ContainerInfo> Pools::containers(std::string_view pool, const Monitor& monitor) const {
  Call call(client_, monitor);
  return describe_containers(call, require_pool(call, Location::parse(pool).resolved()));
}

std::vector<ContainerInfo> Pools::destroy(std::string_view pool, const DestroyOptions& options,
                                          const Monitor& monitor) const {
  Call call(client_, monitor);
  const Location location = Location::parse(pool).resolved();
  if (!has_pool_record(*call.open(location))) {
    const auto remains = call.open(location.child(Pool::home));
    if (!remains->stat("", false) && is_empty_folder(*remains, "")) fail_no_pool(location);
    if (!options.dry_run) remove_pool_record(call, location);
    return {};
  }

  const Pool to_destroy = require_pool(call, location);
  PoolInfo info;
  add_targets(call, to_destroy, info);
  if (const auto lost = lost_labels(call, to_destroy, info, labels_in(call, to_destroy));
      !lost.empty()) {
    fail(ErrorKind::damaged,
         "{} has lost its log, without which its files are unknown; railyard verify --repair "
         "brings it back",
         location.child(*lost.begin()).text());
  }
  std::vector<ContainerInfo> containers = describe_containers(call, to_destroy);
  if (!containers.empty() && !options.recursive) {
    fail(ErrorKind::conflict,
         "the pool {} still has containers, such as {}; destroy them first, or add --recursive",
         location.text(), containers.front().label);
  }
  if (options.dry_run) return containers;

  for (const std::string& folder : folders_in(*call.open(location), "")) {
    if (without_slash(folder) == Pool::home || folder == "lost+found/") continue;
    const auto store = open_container_store(call, location.child(without_slash(folder)));
    Container container(*store, call.context());
    railyard::destroy(container, false, AbsentData::forgotten);
  }
  for (const TargetInfo& target : info.targets) {
    if (target.number == 0 || !target.problem.empty()) continue;
    open_target(call, to_destroy, target.number)->remove({std::string(Pool::marker)});
  }
  remove_pool_record(call, location);
  return containers;
}

}  // namespace railyard
