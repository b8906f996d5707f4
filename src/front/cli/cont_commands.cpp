#include <fmt/core.h>

#include "command.hpp"
#include "context.hpp"
#include "format.hpp"
#include "json.hpp"
#include "removal.hpp"

namespace railyard::cli {
namespace {

void create(const Arguments& arguments, Context& context) {
  const ContainerOptions options{arguments.value("oclass"), arguments.has("pack"),
                                 arguments.count("keep"), arguments.has(incremental_flag.name)};
  const ContainerInfo made =
      Containers(context.client()).create(arguments.operands[0], options, next_monitor());
  if (context.json()) return context.print(to_json(made));
  context.summarize(fmt::format("created the container {}, of class {}{}", made.location,
                                made.oclass, made.pool.empty() ? "" : ", in its pool"));
}

void set(const Arguments& arguments, Context& context) {
  if (!arguments.has("keep")) fail(ErrorKind::invalid, "cont set needs --keep N, or --keep all");
  const auto keep = arguments.value("keep") == "all" ? std::nullopt : arguments.count("keep");
  const ContainerInfo info =
      Containers(context.client()).set_keep(arguments.operands[0], keep, next_monitor());
  if (context.json()) return context.print(to_json(info));
  context.summarize(fmt::format(
      "{} keeps {}", info.location,
      keep ? format_count(*keep, "checkpoint") + " from its next commit on" : "all checkpoints"));
}

void list(const Arguments& arguments, Context& context) {
  const auto found = Pools(context.client()).containers(arguments.operands[0], next_monitor());
  if (context.json()) return context.print(to_json(found));
  std::vector<Row> rows{{"LABEL", "CLASS", "VERSIONS", "SIZE", "NEWEST"}};
  for (const ContainerInfo& each : found) {
    rows.push_back({each.label, each.oclass, std::to_string(each.version_count),
                    format_size(each.bytes), or_dash(each.newest)});
  }
  context.print(format_table(rows));
}

void query(const Arguments& arguments, Context& context) {
  const auto info = Containers(context.client()).query(arguments.operands[0], next_monitor());
  if (context.json()) return context.print(to_json(info));
  context.print(format_table({{"Container", info.location},
                              {"Id", info.id},
                              {"Pool", or_dash(info.pool)},
                              {"Object class", info.oclass},
                              {"Packing", info.pack ? "on" : "off"},
                              {"Incremental", info.incremental ? "on" : "off"},
                              {"Keeps", info.keep ? format_count(*info.keep, "checkpoint") : "all"},
                              {"Versions", std::to_string(info.version_count)},
                              {"Snapshots", std::to_string(info.snapshot_count)},
                              {"Newest", or_dash(info.newest)},
                              {"Unfinished saves", std::to_string(info.transfer_count)},
                              {"Size", format_size(info.bytes)},
                              {"Of removed versions", format_size(info.held_bytes)},
                              {"Of edits", format_size(info.edited_bytes)},
                              {"With redundancy", format_size(info.stored_bytes)},
                              {"Attributes", std::to_string(info.attributes.size())}}));
}

void destroy(const Arguments& arguments, Context& context) {
  const std::string& container = arguments.operands[0];
  const DestroyOptions options{.dry_run = arguments.has("dry-run")};
  const Removal removal = Containers(context.client()).destroy(container, options, next_monitor());
  report_removal(context, container, removal, options.dry_run);
  if (context.json()) return;
  context.summarize(fmt::format("{} the container {}",
                                options.dry_run ? "would destroy" : "destroyed", container));
}

void list_attributes(const Arguments& arguments, Context& context) {
  const auto all = Containers(context.client()).attributes(arguments.operands[0], next_monitor());
  if (context.json()) return context.print(to_json(all));
  std::vector<Row> rows;
  rows.reserve(all.size());
  for (const auto& [name, value] : all) rows.push_back({name, value});
  context.print(format_table(rows));
}

void change_attribute(const Arguments& arguments, Context& context) {
  const std::vector<std::string>& words = arguments.operands;
  const auto value = words.size() > 2 ? std::optional(words[2]) : std::nullopt;
  Containers(context.client()).set_attribute(words[0], words[1], value, next_monitor());
  if (context.json()) list_attributes(arguments, context);
}

AttributeMap require_attribute(const Arguments& arguments, Context& context) {
  const std::vector<std::string>& words = arguments.operands;
  const auto all = Containers(context.client()).attributes(words[0], next_monitor());
  const auto found = all.find(words[1]);
  if (found == all.end()) {
    fail(ErrorKind::not_found, "{} has no attribute '{}'; railyard cont list-attrs lists them",
         words[0], words[1]);
  }
  return {*found};
}

void get_attribute(const Arguments& arguments, Context& context) {
  const AttributeMap found = require_attribute(arguments, context);
  context.print(context.json() ? to_json(found) : found.begin()->second + '\n');
}

void remove_attribute(const Arguments& arguments, Context& context) {
  if (!arguments.has("dry-run")) return change_attribute(arguments, context);
  const std::string name = require_attribute(arguments, context).begin()->first;
  if (context.json()) return list_attributes(arguments, context);
  context.print(printable(fmt::format("would remove the attribute {}", name)) + '\n');
}

}  // namespace

std::vector<Command> cont_commands() {
  return {
      {.name = "cont create",
       .operands = "CONTAINER",
       .summary = "Make a container, in a pool or alone",
       .details = "One at POOL/LABEL belongs to that pool, and may use its targets.",
       .flags = {{"oclass", "CLASS", "S1 (plain files; the default), SX, RP_n or EC_kPp"},
                 pack_flag,
                 incremental_flag,
                 {"keep", "N", "After each commit, remove all checkpoints but the N newest"}},
       .examples = {"railyard cont create /lustre/climate/run42 --oclass EC_4P2 --keep 3"},
       .run = create},
      {.name = "cont set",
       .operands = "CONTAINER",
       .summary = "Change how many checkpoints a container keeps",
       .details = "Removes nothing by itself: the next commit does, or prune.",
       .flags = {{"keep", "N", "A number, or 'all'"}},
       .examples = {"railyard cont set /lustre/climate/run42 --keep 5"},
       .run = set},
      {.name = "cont list",
       .operands = "POOL",
       .summary = "List a pool's containers",
       .details = "In the order of their labels.",
       .examples = {"railyard cont list /lustre/climate"},
       .run = list},
      {.name = "cont query",
       .operands = "CONTAINER",
       .summary = "Print a container's properties and size",
       .details = "Files that several versions share count once.",
       .examples = {"railyard cont query /lustre/climate/run42"},
       .run = query},
      {.name = "cont destroy",
       .operands = "CONTAINER",
       .summary = "Remove a container with all its versions",
       .details = "Files that Railyard did not write stay. If it is killed, run it again.",
       .flags = {dry_run_flag},
       .examples = {"railyard cont destroy /lustre/climate/run42 --dry-run"},
       .run = destroy},
      {.name = "cont set-attr",
       .operands = "CONTAINER NAME VALUE",
       .summary = "Set an attribute of a container",
       .details = "Both are text. A name may have 255 bytes, and all attributes together 64 KiB.",
       .examples = {"railyard cont set-attr /lustre/climate/run42 grid 0.25deg"},
       .run = change_attribute},
      {.name = "cont get-attr",
       .operands = "CONTAINER NAME",
       .summary = "Print an attribute's value",
       .details = "Exits with 3 if there is none of that name.",
       .examples = {"railyard cont get-attr /lustre/climate/run42 grid"},
       .run = get_attribute},
      {.name = "cont list-attrs",
       .operands = "CONTAINER",
       .summary = "Print all attributes",
       .details = "In the order of their names.",
       .examples = {"railyard cont list-attrs /lustre/climate/run42"},
       .run = list_attributes},
      {.name = "cont del-attr",
       .operands = "CONTAINER NAME",
       .summary = "Remove an attribute",
       .details = "Exits with 3 if there is none of that name.",
       .flags = {dry_run_flag},
       .examples = {"railyard cont del-attr /lustre/climate/run42 grid"},
       .run = remove_attribute},
  };
}

}  // namespace railyard::cli
