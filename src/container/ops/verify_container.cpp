#include "container/ops/verify_container.hpp"

#include <algorithm>
#include <set>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/catalogue.hpp"
#include "container/gc/destroy.hpp"
#include "container/ops/history.hpp"
#include "container/ops/log_recovery.hpp"
#include "container/ops/repair.hpp"
#include "container/ops/verify.hpp"
#include "container/pool/pool.hpp"
#include "container/pool/pooled_store.hpp"

namespace railyard {
namespace {

std::uint32_t number_of_target(const Pool& pool, std::string_view text) {
  std::uint64_t number = parse_unsigned(text).value_or(0);
  for (std::size_t index = 0; number == 0 && index < pool.targets.size(); ++index) {
    if (pool.targets[index].location == PoolTarget::parse(text).location) number = index + 1;
  }
  if (number == 0 || number > pool.targets.size()) {
    fail(ErrorKind::not_found, "the pool {} has no target {}; railyard pool query lists them",
         pool.location.text(), text);
  }
  return static_cast<std::uint32_t>(number);
}

void replace_targets(EngineHandle& engine, Pool& pool, const VerifyOptions& options) {
  for (const auto& [old, fresh] : options.replacements) {
    const PoolTarget target = PoolTarget::parse(fresh);
    // A rerun finds no target at the old location.
    const bool done = std::ranges::count(pool.targets, target) > 0 && !parse_unsigned(old) &&
                      std::ranges::count(pool.targets, PoolTarget::parse(old).location,
                                         &PoolTarget::location) == 0;
    if (!done) replace_target(engine, pool, number_of_target(pool, old), target);
  }
}

}  // namespace

void prepare_repair(EngineHandle& engine, const Location& container, const VerifyOptions& options,
                    Verification& report) {
  auto pool = container.is_root() ? std::nullopt : find_pool(engine, container.parent());
  if (!pool && !options.replacements.empty())
    fail(ErrorKind::invalid, "{} is in no pool, and so has no target to replace", container.text());
  std::vector<std::uint32_t> disabled;
  if (pool) replace_targets(engine, *pool, options);
  for (std::uint32_t number = 1; pool && number <= pool->targets.size(); ++number) {
    probe_target(engine, *pool, number) ? disabled.push_back(number)
                                        : update_marker_location(engine, *pool, number);
  }

  // Recover the log before an empty target is treated as lost: the target may only be unmounted,
  // and hold the newest records.
  if (pool) report.repaired_count = restore_log(*open_container_store(engine, container));
  const auto store = open_container_store(engine, container);
  require_folder_or_nothing(*store);
  report.log_loss = recover_log(*store, engine.context()).value_or("");
  if (!pool) return;

  for (const std::uint32_t number : disabled) {
    best_effort(
        engine.context(),
        fmt::format("put the target {} back in service", pool->targets[number - 1].location),
        [&] { reinstate_target(engine, *pool, number, disabled); });
  }
  clear_tombstones(engine, *pool);
}

void verify_container(Container& container, const VerifyOptions& options, Verification& report,
                      Context& context) {
  verify_catalogue(container, report, options.repair);
  std::vector<VersionRecord> versions;
  if (options.name.empty()) {
    container.read_txn([&](const Record&, Catalogue& catalogue) { versions = catalogue.in_use(); });
  } else {
    versions = {container.require(options.name)};
  }
  std::set<std::string> valid_trees;
  for (const VersionRecord& version : versions) {
    // Snapshots and rollbacks share all their bytes with their source.
    if (valid_trees.contains(encode(version.tree))) {
      report.versions.push_back(version.transfer.name);
      continue;
    }
    const std::uint64_t count_before = report.damage_count;
    const std::size_t listed_before = report.damage.size();
    verify_version(container.store(), version, report, context, options.repair);
    if (report.damage_count == count_before) {
      valid_trees.insert(encode(version.tree));
      continue;
    }
    // A version that was removed while it was being verified is not damaged.
    const auto present = container.open() ? container.find(version.transfer.name) : std::nullopt;
    if (present && present->transfer.id == version.transfer.id) continue;
    if (!options.name.empty()) fail_removed(container, version);
    report.damage_count = count_before;
    report.damage.resize(listed_before);
    report.versions.pop_back();
  }
  const bool all_repaired =
      options.name.empty() && std::ranges::none_of(report.damage, &Damage::repairable);
  const auto lends_damage = [&](const Damage& damage) { return !damage.version.empty(); };
  if (std::ranges::any_of(report.damage, lends_damage)) container.report_damage();
  if (options.name.empty()) verify_log(container, report, options.repair && all_repaired);
}

}  // namespace railyard
