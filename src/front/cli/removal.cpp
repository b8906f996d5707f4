#include "removal.hpp"

#include <fmt/core.h>

#include "context.hpp"
#include "format.hpp"
#include "json.hpp"

namespace railyard::cli {

void report_removal(Context& context, std::string_view container, const Removal& removal,
                    bool dry_run) {
  if (context.json()) return context.print(to_json(removal));
  const auto say = [&](const std::string& line) {
    dry_run ? context.print(printable(line) + '\n') : context.summarize(line);
  };
  const std::string_view removed = dry_run ? "would remove" : "removed";
  for (const Version& version : removal.versions) {
    say(fmt::format("{} the {} {}", removed, version.kind, version.name));
  }
  for (const TransferInfo& transfer : removal.cancelled) {
    say(fmt::format("{} the unfinished save of {}", removed, transfer.name));
  }
  for (const TransferInfo& transfer : removal.unfinished) {
    say(
        fmt::format("left the unfinished save of {}, which may yet go on; to cancel it: railyard "
                    "transfers {} --cancel {}",
                    transfer.name, container, transfer.id));
  }
  context.summarize(fmt::format("{} {} from {}, freeing {}", removed,
                                format_count(removal.versions.size(), "version"), container,
                                format_size(removal.freed_bytes)));
}

}  // namespace railyard::cli
