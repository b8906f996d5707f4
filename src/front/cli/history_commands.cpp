#include <fmt/core.h>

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
  report(context, "made the snapshot",
         Containers(context.client()).snapshot(arguments.operands[0], name, next_monitor()));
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
       .summary = "Name a container's present state",
       .details = "Copies nothing. Only 'prune --name' removes a snapshot.",
       .flags = {{"name", "NAME", "The snapshot's name"}},
       .examples = {"railyard snapshot s3://bucket/run42 --name before-tuning"},
       .run = snapshot},
      {.name = "rollback",
       .operands = "CONTAINER",
       .summary = "Make an old version the newest",
       .details = "Commits it anew, as rollback-N. Copies nothing, and loses no history.",
       .flags = {{"name", "NAME", "The version to go back to"}},
       .examples = {"railyard rollback s3://bucket/run42 --name before-tuning"},
       .run = rollback},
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
