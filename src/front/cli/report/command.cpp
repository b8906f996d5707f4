#include <fcntl.h>

#include <cerrno>
#include <filesystem>

#include "../command.hpp"
#include "../context.hpp"
#include "../format.hpp"
#include "../json_values.hpp"
#include "base/descriptor.hpp"
#include "markup.hpp"
#include "page.hpp"

namespace railyard::cli {
namespace {

void write_file(const std::string& path, std::string_view text) {
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) fail_errno(errno, "create", path);
  if (const int code = write_unless_stopped(file.get(), text)) fail_errno(code, "write", path);
  file.close(path);
}

void write_report(const Arguments& arguments, Context& context) {
  const std::string output = arguments.value("output");
  // With `report -o logs/*`, the shell makes the first log the output.
  const std::string ending = lowercase(std::filesystem::path(output).extension().native());
  if (ending != ".html" && ending != ".htm")
    fail(ErrorKind::invalid, "the page needs a name that ends in .html; give -o FILE.html");
  for (const std::string& log : arguments.operands) {
    if (std::error_code error; std::filesystem::equivalent(log, output, error))
      fail(ErrorKind::invalid, "{} is one of the logs; write the page to another file", output);
  }

  const report::History history = report::read_history(arguments.operands);
  if (history.unreadable_lines > 0) {
    context.notice(fmt::format("left out {} with no whole event",
                               format_count(history.unreadable_lines, "line")));
  }
  write_file(output, report::write_page(history));
  const auto [run_seconds, stall_seconds] = report::totals_of(history);
  if (context.json())
    return context.print(
        document({{"run_seconds", run_seconds}, {"stall_seconds", stall_seconds}}));
  context.summarize(run_seconds > 0 ? fmt::format("wrote {}: checkpoints cost {} of {}", output,
                                                  report::format_seconds(stall_seconds),
                                                  report::format_seconds(run_seconds))
                                    : fmt::format("wrote {}", output));
}

}  // namespace

Command report_command() {
  return {.name = "report",
          .operands = "LOG...",
          .summary = "Draw a job's timeline from its log files",
          .details =
              "The page shows stalls, flushes, each rail's speed, faults, and the share\n"
              "of the run that checkpoints cost. It needs no network.",
          .flags = {{"output", "FILE.html", "The page to write", 'o'}},
          .examples = {"railyard report logs/*.jsonl -o run42.html"},
          .run = write_report};
}

}  // namespace railyard::cli
