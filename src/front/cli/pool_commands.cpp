#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "command.hpp"
#include "context.hpp"
#include "format.hpp"
#include "json.hpp"
#include "removal.hpp"

namespace railyard::cli {
namespace {

void create(const Arguments& arguments, Context& context) {
  const PoolOptions options{arguments.values("target"), arguments.value("quota"),
                            arguments.value("group"), context.settings().get("endpoints").text};
  const auto made = Pools(context.client()).create(arguments.operands[0], options, next_monitor());
  if (context.json()) return context.print(to_json(made));
  context.summarize(fmt::format("created the pool {}, with {}", made.location,
                                format_count(made.targets.size(), "target")));
}

void set(const Arguments& arguments, Context& context) {
  const std::string quota = arguments.value("quota");
  if (quota.empty()) fail(ErrorKind::invalid, "pool set needs --quota SIZE, or --quota none");
  const PoolInfo pool =
      Pools(context.client())
          .set_quota(arguments.operands[0], quota == "none" ? "" : quota, next_monitor());
  if (context.json()) return context.print(to_json(pool));
  context.summarize(
      fmt::format("{} holds {}, and has {}", pool.location, format_size(pool.used_bytes),
                  pool.quota_bytes ? "a quota of " + format_size(*pool.quota_bytes) : "no quota"));
}

std::string describe_free(const PoolInfo& pool) {
  std::vector<std::uint64_t> free;
  for (const TargetInfo& target : pool.targets) {
    if (target.space) free.push_back(target.space->free_bytes);
  }
  if (!pool.space) return "unknown";
  return fmt::format("{}; of a target: min {}, max {}, mean {}",
                     format_size(pool.space->free_bytes), format_size(std::ranges::min(free)),
                     format_size(std::ranges::max(free)),
                     format_size(std::reduce(free.begin(), free.end()) / free.size()));
}

std::string describe_repair(const PoolInfo& pool) {
  if (!pool.needs_repair) return "not needed";
  if (pool.to_repair.empty()) return "needed: a target is disabled";
  return fmt::format("needed: run railyard verify --repair on {}", fmt::join(pool.to_repair, ", "));
}

void query(const Arguments& arguments, Context& context) {
  const PoolInfo pool = Pools(context.client()).query(arguments.operands[0], next_monitor());
  if (context.json()) return context.print(to_json(pool));
  std::vector<Row> targets{{"TARGET", "LOCATION", "FREE", "STATE"}};
  std::size_t disabled = 0;
  for (const TargetInfo& target : pool.targets) {
    disabled += target.problem.empty() ? 0 : 1;
    targets.push_back(
        {std::to_string(target.number), target.location,
         target.space ? format_size(target.space->free_bytes) : "-",
         target.problem.empty() ? "up" : fmt::format("disabled: {}", target.problem)});
  }
  std::vector<Row> rows{{"Pool", pool.location},
                        {"Id", pool.id},
                        {"Targets", fmt::format("{}, {} disabled", pool.targets.size(), disabled)},
                        {"Containers", std::to_string(pool.container_count)},
                        {"Used", format_size(pool.used_bytes)},
                        {"Quota", pool.quota_bytes ? format_size(*pool.quota_bytes) : "none"},
                        {"Total", pool.space ? format_size(pool.space->total_bytes) : "unknown"},
                        {"Free", describe_free(pool)},
                        {"Repair", describe_repair(pool)}};
  if (!pool.group.empty()) rows.push_back({"Group", pool.group});
  if (!pool.endpoints.empty()) rows.push_back({"Endpoints", pool.endpoints});
  context.print(format_table(rows) + '\n' + format_table(targets));
}

void destroy(const Arguments& arguments, Context& context) {
  const std::string& pool = arguments.operands[0];
  const DestroyOptions options{arguments.has("dry-run"), arguments.has("recursive")};
  const auto gone = Pools(context.client()).destroy(pool, options, next_monitor());
  if (context.json()) return context.print(destroyed_pool_to_json(gone));
  const std::string_view done = options.dry_run ? "would destroy" : "destroyed";
  for (const ContainerInfo& container : gone) {
    context.summarize(fmt::format("{} the container {}: {}, {}", done, container.label,
                                  format_count(container.version_count, "version"),
                                  format_size(container.bytes)));
  }
  context.summarize(fmt::format("{} the pool {}", done, pool));
}

}  // namespace

std::vector<Command> pool_commands() {
  return {
      {.name = "pool create",
       .operands = "POOL",
       .summary = "Make a pool: targets, a quota and a group",
       .details = "The pool records --endpoints, so that a client given one finds the others.\n"
                  "Access is the store's to enforce: --group only sets the files' group and modes.",
       .flags = {{.name = "target",
                  .placeholder = "STORE",
                  .help = "A folder or an S3 prefix for data; may be repeated",
                  .repeats = true},
                 {"quota", "SIZE", "Refuse a save that would pass this size"},
                 {"group", "GROUP", "Keep the pool's folders for this Unix group alone"}},
       .examples = {"railyard pool create /lustre/climate --quota 50T --group climate",
                    "railyard pool create /home/pool --target /gpfs/t1 --target s3://bucket/t2"},
       .run = create},
      {.name = "pool set",
       .operands = "POOL",
       .summary = "Change a pool's quota",
       .details = "Removes nothing, even if the pool holds more.",
       .flags = {{"quota", "SIZE", "A size, or 'none'"}},
       .examples = {"railyard pool set /lustre/climate --quota 80T"},
       .run = set},
      {.name = "pool query",
       .operands = "POOL",
       .summary = "Print a pool's targets, space and need of repair",
       .details = "Reads no data: only verify finds a damaged file.",
       .examples = {"railyard pool query /lustre/climate"},
       .run = query},
      {.name = "pool destroy",
       .operands = "POOL",
       .summary = "Remove a pool",
       .details = "Files that Railyard did not write stay. If it is killed, run it again.",
       .flags = {{.name = "recursive", .help = "Destroy its containers too", .letter = 'r'},
                 dry_run_flag},
       .examples = {"railyard pool destroy /lustre/climate --recursive --dry-run"},
       .run = destroy},
  };
}

}  // namespace railyard::cli
