#include <algorithm>

#include "command.hpp"
#include "context.hpp"
#include "format.hpp"
#include "json.hpp"

namespace railyard::cli {
namespace {

std::string number_or_dash(std::optional<std::uint64_t> number, std::string_view unit = "") {
  return number ? fmt::format("{}{}", *number, unit) : "-";
}

std::string describe(const NetworkView& view) {
  std::vector<Row> rails{{"RAIL", "LINK", "SPEED", "NUMA", "GPU", "ADDRESSES"}};
  for (const RailInfo& rail : view.rails) {
    rails.push_back({rail.name, rail.up ? "up" : "down", number_or_dash(rail.link_mbit, " Mbit/s"),
                     number_or_dash(rail.numa_node), number_or_dash(rail.nearest_gpu),
                     or_dash(join(rail.addresses, ","))});
  }
  std::vector<Row> endpoints{{"ENDPOINT", "ADDRESS", "RAILS"}};
  for (const EndpointInfo& endpoint : view.endpoints) {
    endpoints.push_back(
        {endpoint.url, or_dash(endpoint.address), or_dash(join(endpoint.rails, ","))});
  }
  std::vector<Row> settings{{"SETTING", "FROM", "VALUE"}};
  for (const SettingValue& setting : view.settings) {
    settings.push_back({setting.name, setting.origin, or_dash(setting.value)});
  }
  return fmt::format("{}\n{}\n{}", format_table(rails), format_table(endpoints),
                     format_table(settings));
}

void show(const Arguments& arguments, Context& context) {
  const std::string store = arguments.operands.empty() ? "" : arguments.operands[0];
  const NetworkView view = context.client().show_network(store);
  context.print(context.json() ? to_json(view) : describe(view));
}

std::string cell_of(const PathCheck& path) {
  constexpr double mib = 1 << 20;
  if (!path.error.empty()) return "failed";
  return fmt::format("{:.1f} ms {:.0f}/{:.0f}", 1000 * path.latency_seconds,
                     path.up_bytes_per_second / mib, path.down_bytes_per_second / mib);
}

// Endpoints are the rows, since there may be dozens of them and their names are long.
std::string tabulate(const std::vector<PathCheck>& paths) {
  Row heading{"ENDPOINT"};
  for (const PathCheck& path : paths) {
    if (std::ranges::find(heading, path.rail) == heading.end()) heading.push_back(path.rail);
  }

  std::vector<Row> rows{heading};
  std::string errors;
  for (const PathCheck& path : paths) {
    auto row = std::ranges::find(rows, path.endpoint, [](const Row& cells) { return cells[0]; });
    if (row == rows.end()) {
      row = rows.emplace(rows.end(), heading.size(), "-");
      row->front() = path.endpoint;
    }
    (*row)[std::ranges::find(heading, path.rail) - heading.begin()] = cell_of(path);
    if (path.error.empty()) continue;
    errors += printable(fmt::format("{} to {}: {}", path.rail, path.endpoint, path.error)) + '\n';
  }
  return "Latency, and MiB/s up/down, of each path:\n" + format_table(rows) + errors;
}

std::string answer(std::optional<bool> ability) {
  if (!ability) return "unknown";
  return *ability ? "yes" : "no";
}

std::string describe(const FileSystemCheck& found, std::optional<bool> create_if_absent) {
  return format_table({{"File system", found.kind + (found.local ? ", local" : ", not local")},
                       {"Create-if-absent has one winner in a race", answer(create_if_absent)},
                       {"Keeps modes", answer(found.modes)},
                       {"Keeps times", answer(found.times)},
                       {"Has symbolic links", answer(found.symbolic_links)},
                       {"Has hard links", answer(found.hard_links)},
                       {"Has extended attributes", answer(found.extended_attributes)},
                       {"Has ACLs", answer(found.acls)},
                       {"Has locks, at least on this node", answer(found.locks)},
                       {"Syncs a folder", answer(found.folder_sync)},
                       {"Railyard trusts its syncfs", answer(found.trusts_syncfs)},
                       {"Railyard trusts its holes", answer(found.trusts_holes)}});
}

std::string describe_bucket(const NetworkCheck& check) {
  const auto& skew = check.clock_skew_seconds;
  std::string text = tabulate(check.paths) + '\n';
  text += format_table({{"All endpoints serve the same objects", answer(check.same_objects)},
                        {"The store checks CRC32C checksums", answer(check.checks_crc32c)},
                        {"The store checks MD5 checksums", answer(check.checks_md5)},
                        {"The store honours create-if-absent", answer(check.create_if_absent)},
                        {"Clock skew", skew ? fmt::format("{:.0f} s", *skew) : "unknown"}});
  return text;
}

std::string describe(const NetworkCheck& check) {
  std::string text = check.file_system ? describe(*check.file_system, check.create_if_absent)
                                       : describe_bucket(check);
  if (check.findings.empty()) return text + "\nNo problems found.\n";
  for (const Finding& finding : check.findings) {
    text += fmt::format("\n{}: {}\n  fix: {}\n", finding.fatal ? "error" : "warning",
                        printable(finding.problem), printable(finding.fix));
  }
  return text;
}

void check(const Arguments& arguments, Context& context) {
  const NetworkCheck result = context.client().check_network(arguments.operands[0], next_monitor());
  context.print(context.json() ? to_json(result) : describe(result));

  const auto fatal = std::ranges::find_if(result.findings, &Finding::fatal);
  if (fatal != result.findings.end()) {
    fail(ErrorKind::failed, "{}; {}", fatal->problem, fatal->fix);
  }
}

}  // namespace

std::vector<Command> network_commands() {
  return {
      {.name = "net show",
       .operands = "[STORE]",
       .summary = "Show rails, endpoints and where each setting came from",
       .details = "Sends nothing to the store, which matters only with AWS's own endpoints.",
       .examples = {"railyard net show --endpoints 'http://gateway{1..4}:9000'"},
       .run = show},
      {.name = "net check",
       .operands = "STORE",
       .summary = "Try an S3 store's paths or a folder's file system",
       .details = "Writes scratch objects and removes them. Prints each problem with its fix, and\n"
                  "exits with 1 if one of them would make transfers fail.",
       .examples = {"railyard net check s3://bucket/scratch", "railyard net check /lustre/scratch"},
       .run = check},
  };
}

}  // namespace railyard::cli
