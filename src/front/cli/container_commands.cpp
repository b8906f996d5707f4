#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "command.hpp"
#include "context.hpp"
#include "format.hpp"
#include "json.hpp"

namespace railyard::cli {
namespace {

/// Returns the value of whichever of two mutually exclusive flags is given, or else `usual`.
template <class Value>
Value choice_of(const Arguments& arguments, Value usual, std::pair<const char*, Value> first,
                std::pair<const char*, Value> second) {
  if (!arguments.has(first.first)) return arguments.has(second.first) ? second.second : usual;
  if (!arguments.has(second.first)) return first.second;
  fail(ErrorKind::invalid, "--{} and --{} contradict each other; give one of them", first.first,
       second.first);
}

AttributeMap attributes_of(const Arguments& arguments) {
  AttributeMap attributes;
  for (const std::string& given : arguments.values("attr")) {
    const std::size_t equals = given.find('=');
    if (equals == std::string::npos)
      fail(ErrorKind::invalid, "--attr takes NAME=VALUE, not '{}'", given.substr(0, 100));
    if (!attributes.emplace(given.substr(0, equals), given.substr(equals + 1)).second)
      fail(ErrorKind::invalid, "--attr gives '{}' twice; give it once", given.substr(0, equals));
  }
  return attributes;
}

void save(const Arguments& arguments, Context& context) {
  const SaveOptions options{.name = arguments.value("name"),
                            .replace = arguments.has("replace"),
                            .sharing = sharing_of(arguments),
                            .oclass = arguments.value("oclass"),
                            .pack = arguments.has("pack"),
                            .allow_empty = arguments.has("allow-empty"),
                            .outside_links = choice_of(arguments, OutsideLinks::refuse,
                                                       {"follow-links", OutsideLinks::follow},
                                                       {"keep-links", OutsideLinks::keep}),
                            .incremental = arguments.has(incremental_flag.name),
                            .attributes = attributes_of(arguments),
                            .archive = arguments.has(archive_flag.name),
                            .include = arguments.values(include_flag.name),
                            .exclude = arguments.values(exclude_flag.name)};
  const Summary summary = context.with_progress([&](const Monitor& monitor) {
    return context.client().save(arguments.operands[0], arguments.operands[1], options, monitor);
  });
  context.report(fmt::format("saved {}:", summary.version), summary);
}

void restore(const Arguments& arguments, Context& context) {
  const std::string& container = arguments.operands[0];
  const RestoreOptions options{
      .name = arguments.value("name"),
      .include = arguments.values("include"),
      .if_exists = arguments.has("if-exists"),
      .sharing = sharing_of(arguments),
      .stale_files = choice_of(arguments, StaleFiles::refuse, {"delete", StaleFiles::remove},
                               {"merge", StaleFiles::keep}),
      .in_place = arguments.has("in-place"),
      .archive = arguments.has(archive_flag.name)};
  const Summary summary = context.with_progress([&](const Monitor& monitor) {
    return context.client().restore(container, arguments.operands[1], options, monitor);
  });
  if (summary.version.empty() && !context.json()) {
    context.summarize(
        fmt::format("nothing to restore: {} has no version to start from", container));
  } else {
    context.report(fmt::format("restored {}:", summary.version), summary);
  }
}

std::string tabulate(const std::vector<Version>& versions) {
  std::vector<Row> rows{{"NAME", "KIND", "FILES", "SIZE", "COMMITTED"}};
  const bool has_attributes = std::ranges::any_of(
      versions, [](const Version& version) { return !version.attributes.empty(); });
  if (has_attributes) rows.front().emplace_back("ATTRIBUTES");
  for (const Version& version : versions) {
    rows.push_back({version.name, version.kind, std::to_string(version.files),
                    format_size(version.bytes), format_time(version.committed)});
    if (!has_attributes) continue;
    std::vector<std::string> pairs;
    for (const auto& [name, value] : version.attributes)
      pairs.push_back(fmt::format("{}={}", name, value));
    rows.back().push_back(or_dash(join(pairs, " ")));
  }
  return format_table(rows);
}

void versions(const Arguments& arguments, Context& context) {
  const auto found = context.client().versions(arguments.operands[0], next_monitor());
  context.print(context.json() ? to_json(found) : tabulate(found));
}

std::string describe_workers(const std::vector<WorkerInfo>& workers) {
  std::set<std::string> nodes;
  for (const WorkerInfo& worker : workers) nodes.insert(worker.node);
  return fmt::format("{} on {}", workers.size(),
                     nodes.size() == 1 ? *nodes.begin() : format_count(nodes.size(), "node"));
}

std::string tabulate(const std::vector<TransferInfo>& transfers) {
  std::vector<Row> rows{{"ID", "NAME", "DONE", "SIZE", "BEGUN", "WORKERS", "LAST SEEN", "KIND"}};
  for (const TransferInfo& transfer : transfers) {
    std::optional<Timestamp> seen;
    for (const WorkerInfo& worker : transfer.workers) seen = std::max(seen, worker.last_seen);
    const double done = static_cast<double>(transfer.done_bytes) /
                        static_cast<double>(std::max<std::uint64_t>(transfer.bytes, 1));
    rows.push_back({transfer.id, transfer.name, fmt::format("{:.0f}%", 100 * done),
                    format_size(transfer.bytes), format_time(transfer.begun),
                    describe_workers(transfer.workers), seen ? format_time(*seen) : "-",
                    transfer.is_flush ? "flush" : "save"});
  }
  return format_table(rows);
}

void transfers(const Arguments& arguments, Context& context) {
  const std::string& container = arguments.operands[0];
  if (!arguments.has("cancel")) {
    const auto found = context.client().transfers(container, next_monitor());
    return context.print(context.json() ? to_json(found) : tabulate(found));
  }
  const CancelOptions options{.dry_run = arguments.has("dry-run")};
  const TransferInfo transfer = context.client().cancel_transfer(
      container, arguments.value("cancel"), options, next_monitor());
  if (context.json()) return context.print(to_json(transfer));
  context.summarize(fmt::format("{} the save of {}, of which {} had arrived",
                                options.dry_run ? "would cancel" : "cancelled", transfer.name,
                                format_size(transfer.done_bytes)));
}

std::string subject_of(const Damage& damage) {
  if (damage.version.empty()) return "the log or the list of versions";
  if (damage.path.empty()) return fmt::format("the index of {}", damage.version);
  return fmt::format("{} in {}", damage.path, damage.version);
}

VerifyOptions verify_options(const Arguments& arguments) {
  VerifyOptions options{.name = arguments.value("name"), .repair = arguments.has("repair")};
  const auto old = arguments.values("replace-target");
  const auto fresh = arguments.values("with");
  if (old.size() != fresh.size() || (!old.empty() && !options.repair)) {
    fail(ErrorKind::invalid,
         "to replace a target, give --repair --replace-target TARGET --with STORE");
  }
  for (std::size_t index = 0; index < old.size(); ++index) {
    options.replacements.emplace_back(old[index], fresh[index]);
  }
  return options;
}

std::string_view advice_on(const Verification& result, bool repaired) {
  if (!std::ranges::all_of(result.damage, &Damage::repairable)) {
    return "restore another version, or run its save again";
  }
  return repaired ? "bring back the disabled target, or name another with --replace-target"
                  : "all can still be read, and verify --repair rebuilds it";
}

void verify(const Arguments& arguments, Context& context) {
  const std::string& container = arguments.operands[0];
  const VerifyOptions options = verify_options(arguments);
  const Verification result = context.with_progress(
      [&](const Monitor& monitor) { return context.client().verify(container, options, monitor); });

  if (context.json()) {
    context.print(to_json(result));
  } else {
    if (!result.log_loss.empty()) context.print(result.log_loss + '\n');
    if (result.repaired_count > 0) {
      context.summarize(fmt::format("repaired {}", format_count(result.repaired_count, "object")));
    }
    for (const Damage& damage : result.damage) {
      context.print(
          printable(fmt::format("{}: {}: {}", damage.repairable ? "repairable" : "damaged",
                                subject_of(damage), damage.cause)));
      context.print("\n");
    }
    if (result.damage.empty()) {
      context.summarize(fmt::format("verified {}: {}",
                                    format_count(result.versions.size(), "version"),
                                    format_transfer(result.totals, result.seconds)));
    }
  }

  if (result.damage.empty()) return;
  const std::string others =
      result.damage_count > 1 ? fmt::format(" and {} more", result.damage_count - 1) : "";
  const auto worst = std::ranges::min_element(result.damage, {}, &Damage::repairable);
  fail(ErrorKind::damaged, "{} is damaged: {}{}; {}", container, subject_of(*worst), others,
       advice_on(result, options.repair));
}

}  // namespace

std::vector<Command> container_commands() {
  return {
      {.name = "save",
       .operands = "DIR CONTAINER",
       .summary = "Commit a folder as a version of a container",
       .details = "The version is whole or absent. It keeps empty files and folders, symbolic\n"
                  "links, modes and times. The container is made if need be.",
       .flags = {{"name", "NAME", "The version's name; save-N by default"},
                 {"replace", "", "Take the name from a version that has it"},
                 {"oclass", "CLASS", "S1, SX, RP_n or EC_kPp; the container's by default"},
                 pack_flag,
                 incremental_flag,
                 {.name = "attr",
                  .placeholder = "NAME=VALUE",
                  .help = "Give the version an attribute; may be repeated",
                  .repeats = true},
                 archive_flag,
                 include_flag,
                 exclude_flag,
                 {"allow-empty", "", "Save a folder that holds no data"},
                 {"follow-links", "", "Save what symbolic links lead to, in their place"},
                 {"keep-links", "", "Save links that lead out of DIR as links"},
                 collective_flag,
                 node_local_flag},
       .examples = {"railyard save /nvme/step-100 s3://bucket/run42 --name step-100",
                    "railyard save out /lustre/run42 --name latest --replace",
                    "srun railyard save --collective /lustre/step-100 s3://bucket/run42"},
       .run = save},
      {.name = "restore",
       .operands = "CONTAINER DIR",
       .summary = "Write a version's files into a folder",
       .details = "The files get their names when all have arrived and passed their checks.\n"
                  "Files that are from no version of the container are left alone.",
       .flags = {{"name", "NAME", "The version; the newest by default"},
                 {.name = "include",
                  .placeholder = "GLOB",
                  .help = "Only the paths that match, or lie below a match; may be repeated",
                  .repeats = true},
                 {"if-exists", "", "Succeed if there has provably never been a version"},
                 {"delete", "", "Remove the files that DIR has from other versions"},
                 {"merge", "", "Keep the files that DIR has from other versions"},
                 {"in-place", "", "Replace files as they arrive, for a disk with no room for both"},
                 archive_flag,
                 collective_flag,
                 node_local_flag},
       .examples = {"railyard restore s3://bucket/run42 /nvme/restart --if-exists",
                    "railyard restore /lustre/run42 out --name step-100 --include 'rank-7/*'"},
       .run = restore},
      {.name = "versions",
       .operands = "CONTAINER",
       .summary = "List a container's versions, oldest first",
       .details = "Only whole versions are listed.",
       .examples = {"railyard versions s3://bucket/run42",
                    "railyard versions /lustre/run42 --json | jq -r '.[-1].name'"},
       .run = versions},
      {.name = "verify",
       .operands = "CONTAINER",
       .summary = "Check every stored byte against its checksum",
       .details = "Names each damaged file, and then exits with 6.",
       .flags = {{"name", "NAME", "Only this version; all by default"},
                 {"repair", "",
                  "Rebuild lost copies, cells, mirrors and records from what is left"},
                 {.name = "replace-target",
                  .placeholder = "TARGET",
                  .help = "With --repair: give up this target, by number or location",
                  .repeats = true},
                 {.name = "with",
                  .placeholder = "STORE",
                  .help = "What takes that target's place",
                  .repeats = true}},
       .examples = {"railyard verify s3://bucket/run42 --name step-100",
                    "railyard verify /home/pool/run42 --repair --replace-target 3 --with /gpfs/t7"},
       .run = verify},
      {.name = "transfers",
       .operands = "CONTAINER",
       .summary = "List unfinished saves and flushes, or cancel one",
       .details = "Cancelling works from any machine, whether or not the save's job still runs.",
       .flags = {{"cancel", "ID", "Stop this save and free what it held"},
                 {"dry-run", "", "With --cancel: only say what would go"}},
       .examples = {"railyard transfers s3://bucket/run42",
                    "railyard transfers s3://bucket/run42 --cancel 3f9c2a"},
       .run = transfers},
  };
}

}  // namespace railyard::cli
