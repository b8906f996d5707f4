#include <fmt/core.h>

#include <utility>

#include "command.hpp"
#include "context.hpp"
#include "format.hpp"
#include "json.hpp"
#include "removal.hpp"

namespace railyard::cli {
namespace {

std::string required_name(const Arguments& arguments, std::string_view command) {
  if (arguments.has("name")) return arguments.value("name");
  fail(ErrorKind::invalid, "{} needs --name NAME; add it", command);
}

void report(Context& context, std::string_view done, const Version& version) {
  if (context.json()) return context.print(to_json(version));
  context.summarize(fmt::format("{} {}: {}", done, version.name,
                                format_amount({.files = version.files, .bytes = version.bytes})));
}

void snapshot(const Arguments& arguments, Context& context) {
  const std::string name = required_name(arguments, "snapshot");
  const SnapshotOptions options{arguments.value("from"), arguments.has("replace")};
  const Version made =
      Containers(context.client()).snapshot(arguments.operands[0], name, options, next_monitor());
  report(context, fmt::format("named {} as the snapshot", made.made_from), made);
}

void replicate(const Arguments& arguments, Context& context) {
  const ReplicateOptions options{.name = arguments.value("name"),
                                 .all = arguments.has("all"),
                                 .replace = arguments.has("replace"),
                                 .sharing = sharing_of(arguments),
                                 .oclass = arguments.value("oclass"),
                                 .pack = arguments.has(pack_flag.name),
                                 .incremental = arguments.has(incremental_flag.name)};
  const Replication done = context.with_progress([&](const Monitor& monitor) {
    return Containers(context.client())
        .replicate(arguments.operands[0], arguments.operands[1], options, monitor);
  });
  if (context.json()) return context.print(to_json(done));
  context.summarize(fmt::format("replicated {}: {}",
                                done.versions.size() == 1
                                    ? done.versions.front()
                                    : format_count(done.versions.size(), "version"),
                                format_transfer(done.totals, done.seconds)));
}

void diff(const Arguments& arguments, Context& context) {
  const std::vector<std::string>& words = arguments.operands;
  const char* separator = "[";
  const auto print = [&](const Difference& difference) {
    if (context.json())
      return context.print(std::exchange(separator, ",") + json_element(difference));
    context.print(fmt::format("{:<10}  {}{}\n", name_of(difference.change),
                              printable(difference.path),
                              difference.type == FileType::folder ? "/" : ""));
  };
  Containers(context.client())
      .diff(words[0], words[1], words.size() > 2 ? words[2] : "", print, next_monitor());
  if (context.json()) context.print(*separator == '[' ? "[]\n" : "]\n");
}

void rollback(const Arguments& arguments, Context& context) {
  const std::string name = required_name(arguments, "rollback");
  report(context, fmt::format("rolled back to {} as", name),
         Containers(context.client()).rollback(arguments.operands[0], name, next_monitor()));
}

void prune(const Arguments& arguments, Context& context) {
  const std::string& container = arguments.operands[0];
  const PruneOptions options{arguments.count("keep"), arguments.value("name"),
                             arguments.has("dry-run")};
  const Removal removal = Containers(context.client()).prune(container, options, next_monitor());
  report_removal(context, container, removal, options.dry_run);
}

}  // namespace

std::vector<Command> history_commands() {
  return {
      {.name = "snapshot",
       .operands = "CONTAINER",
       .summary = "Name a container's present state, or any version",
       .details = "Copies nothing. No keep rule removes a snapshot.",
       .flags = {{"name", "NAME", "The snapshot's name"},
                 {"from", "VERSION", "What to name; the newest version with its edits by default"},
                 {"replace", "", "Take the name from a snapshot that has it"}},
       .examples = {"railyard snapshot s3://bucket/run42 --name before-tuning",
                    "railyard snapshot s3://bucket/run42 --name best --from step-100 --replace"},
       .run = snapshot},
      {.name = "rollback",
       .operands = "CONTAINER",
       .summary = "Make an old version the newest",
       .details = "Commits it anew, as rollback-N. Copies nothing, and loses no history.",
       .flags = {{"name", "NAME", "The version to go back to"}},
       .examples = {"railyard rollback s3://bucket/run42 --name before-tuning"},
       .run = rollback},
      {.name = "diff",
       .operands = "CONTAINER A [B]",
       .summary = "List what was added, removed and changed between two versions",
       .details = "Reads only the indexes. B is the newest version with its edits by default.",
       .examples = {"railyard diff s3://bucket/run42 step-100 step-200"},
       .run = diff},
      {.name = "replicate",
       .operands = "SOURCE DEST",
       .summary = "Copy versions from one container to another",
       .details = "Checks every block, needs no local copy, and resumes when it is run again.\n"
                  "The copies keep their names, attributes and order. DEST is made if need be.",
       .flags = {{"name", "NAME", "The version; the newest by default"},
                 {"all", "", "Every version, but those that DEST has had and removed"},
                 {"replace", "", "Take a name from a different version that has it"},
                 {"oclass", "CLASS", "S1, SX, RP_n or EC_kPp; DEST's by default"},
                 pack_flag,
                 incremental_flag,
                 collective_flag},
       .examples = {"railyard replicate /lustre/run42 s3://archive/run42 --all",
                    "srun railyard replicate --collective /lustre/run42 s3://archive/run42"},
       .run = replicate},
      {.name = "prune",
       .operands = "CONTAINER",
       .summary = "Remove versions, and all that nothing needs",
       .details = "Safe beside running jobs, and if it is killed. Dead transfers go too.",
       .flags = {{"keep", "N", "Remove all checkpoints but the N newest; no snapshot or output"},
                 {"name", "NAME", "Remove this version, of any kind"},
                 dry_run_flag},
       .examples = {"railyard prune s3://bucket/run42 --keep 3 --dry-run",
                    "railyard prune /lustre/run42 --name before-tuning"},
       .run = prune},
  };
}

}  // namespace railyard::cli
