#include "container/pool/pool_info.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "container/format/catalogue.hpp"
#include "container/ops/opened_container.hpp"
#include "container/ops/properties.hpp"
#include "container/ops/repair.hpp"
#include "io/parallel.hpp"
#include "store/posix/group_access.hpp"

namespace railyard {
namespace {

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

// Whether a target lacks mirrors of the log or of an index. One that was unavailable for a while
// may have the newest record, and yet lack the indexes written meanwhile.
bool lacks_mirrors(const Container& container) {
  Store& store = container.store();
  const Stores stores = store.with_targets();
  if (stores.size() == 1) return false;
  if (!check_records(store, container.state(), false).faults.empty()) return true;
  std::vector<std::string> roots;
  container.read_txn([&](const Record&, Catalogue& catalogue) {
    for (const VersionRecord& version : catalogue.in_use()) roots.push_back(version.tree.root.key);
  });
  std::atomic<bool> lacks = false;
  parallel_for(roots.size(), concurrency_for(stores), [&](std::size_t index) {
    for (Store* target : stores) {
      if (!lacks && !roots[index].empty() && !target->stat(roots[index], false)) lacks = true;
    }
  });
  return lacks;
}

}  // namespace

void fail_no_pool(const Location& location) {
  fail(ErrorKind::not_found, "there is no pool at {}; check the location", location.text());
}

Pool require_pool(EngineHandle& engine, const Location& location) {
  auto pool = has_pool_record(*engine.open(location)) ? find_pool(engine, location) : std::nullopt;
  if (!pool) fail_no_pool(location);
  return std::move(*pool);
}

std::vector<TargetInfo> probe_targets(EngineHandle& engine, const Pool& pool) {
  std::vector<TargetInfo> targets;
  for (std::uint32_t number = 1; number <= pool.targets.size(); ++number) {
    const PoolTarget& target = pool.targets[number - 1];
    targets.push_back({number, target.location, target.endpoints});
  }
  parallel_for(targets.size(), targets.size(), [&](std::size_t index) {
    TargetInfo& target = targets[index];
    target.problem = probe_target(engine, pool, target.number).value_or("");
  });
  if (targets.empty()) targets.push_back({0, pool.location.text()});
  return targets;
}

std::set<std::string> lost_labels(EngineHandle& engine, const Pool& pool,
                                  const std::vector<TargetInfo>& targets,
                                  const std::vector<std::string>& labels) {
  std::set<std::string> lost;
  for (const TargetInfo& target : targets) {
    if (target.number == 0 || !target.problem.empty()) continue;
    for (const std::string& label : labels_in(*open_target(engine, pool, target.number))) {
      if (std::ranges::count(labels, label) == 0) lost.insert(label);
    }
  }
  return lost;
}

PoolInfo describe_pool(EngineHandle& engine, const Pool& pool) {
  PoolInfo info{.location = pool.location.text(), .id = pool.id, .endpoints = pool.endpoints};
  if (const auto group = pool.group_id()) info.group = posix::group_name(*group);
  if (pool.quota_bytes > 0) info.quota_bytes = pool.quota_bytes;
  info.targets = probe_targets(engine, pool);
  add_space(info);

  const bool degraded = std::ranges::any_of(
      info.targets, [](const TargetInfo& target) { return !target.problem.empty(); });
  const std::vector<std::string> labels = labels_in(engine, pool);
  std::set<std::string> to_repair = lost_labels(engine, pool, info.targets, labels);
  info.container_count = labels.size() + to_repair.size();
  for (const std::string& label : labels) {
    try {
      const OpenedContainer opened(engine, pool.location.child(label));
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
std::vector<ContainerInfo> describe_containers(EngineHandle& engine, const Pool& pool) {
  std::vector<std::string> labels = labels_in(engine, pool);
  std::ranges::sort(labels);
  std::vector<ContainerInfo> found;
  for (const std::string& label : labels) {
    const Location location = pool.location.child(label);
    try {
      const OpenedContainer opened(engine, location);
      if (!opened.exists) continue;
      found.push_back(describe_container(opened.container, location));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      engine.context().notify(error.what());
      found.push_back({.location = location.text(), .label = label, .pool = pool.location.text()});
    }
  }
  return found;
}

}  // namespace railyard
