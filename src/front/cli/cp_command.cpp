#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "command.hpp"
#include "context.hpp"
#include "format.hpp"
#include "json.hpp"

namespace railyard::cli {
namespace {

constexpr std::string_view standard_stream = "-";
constexpr int pipe_bytes = 1 << 20;

// Prints a dry run's changes as they come, so that it takes constant memory.
class Preview {
 public:
  explicit Preview(Context& context) : context_(context) {}

  void add(const CopyChange& change) {
    const bool copies = change.action == CopyChange::Action::copy;
    if (copies && change.file.type == FileType::file) {
      ++copied_.files;
      copied_.bytes += change.file.bytes;
    }
    if (context_.json()) {
      context_.print(std::exchange(is_empty_, false) ? "{\"changes\":[\n" : ",\n");
      return context_.print(json_element(change));
    }
    context_.print(fmt::format("would {} {}{}\n", copies ? "copy" : "delete",
                               printable(change.file.path),
                               change.file.type == FileType::folder ? "/" : ""));
  }

  void finish(const IncompleteCopy::Report& report, bool deletes) {
    if (context_.json())
      return context_.print((is_empty_ ? "{\"changes\":[]," : "\n],") + to_json(report).substr(1));
    context_.summarize(
        fmt::format("would copy {}{}", format_amount(copied_),
                    deletes ? ", and delete " + format_count(report.summary.deleted, "file") : ""));
  }

 private:
  Context& context_;
  Progress copied_;
  bool is_empty_ = true;
};

void print_result(Context& context, const IncompleteCopy::Report& report, bool deletes = false) {
  if (context.json()) return context.print(to_json(report));
  if (report.failure_count > 0) return;
  const Summary& summary = report.summary;
  context.summarize(
      fmt::format("copied {}{}", format_transfer(summary.totals, summary.seconds),
                  deletes ? "; deleted " + format_count(summary.deleted, "file") : ""));
}

void copy_stream(const Arguments& arguments, const std::vector<std::string>& sources,
                 const std::string& destination, Context& context) {
  if (!arguments.flags.empty()) {
    fail(ErrorKind::invalid, "--{} does not go with '-', which is a stream; for a file, write ./-",
         arguments.flags.begin()->first);
  }
  if (std::ranges::count(sources, standard_stream) == 0) {
    if (context.json())
      fail(ErrorKind::invalid, "'-' prints the files' own bytes; leave out --json");
    for (const std::string& source : sources) {
      context.client().read(
          source, [&](std::string_view bytes) { context.print(bytes); }, next_monitor());
    }
    return;
  }
  if (sources.size() > 1 || destination == standard_stream)
    fail(ErrorKind::invalid, "standard input goes to one file; write railyard cp - FILE");
  // A pipe's usual 64 KiB would wake both ends for every few pages. Other input refuses this.
  ::fcntl(STDIN_FILENO, F_SETPIPE_SZ, pipe_bytes);
  print_result(context, {context.with_progress([&](const Monitor& monitor) {
                 return context.client().write(destination, read_standard_input, monitor);
               })});
}

void cp(const Arguments& arguments, Context& context) {
  const std::vector sources(arguments.operands.begin(), arguments.operands.end() - 1);
  const std::string& destination = arguments.operands.back();
  if (std::ranges::count(arguments.operands, standard_stream) > 0)
    return copy_stream(arguments, sources, destination, context);

  Preview preview(context);
  const CopyOptions options{
      .recursive = arguments.has("recursive") || arguments.has(archive_flag.name),
      .sharing = sharing_of(arguments),
      .archive = arguments.has(archive_flag.name),
      .include = arguments.values(include_flag.name),
      .exclude = arguments.values(exclude_flag.name),
      .delete_extra = arguments.has("delete"),
      .dry_run = arguments.has("dry-run"),
      .on_change = [&](const CopyChange& change) { preview.add(change); }};
  const auto copy = [&](const Monitor& monitor) {
    return context.client().copy(sources, destination, options, monitor);
  };
  const auto finish = [&](const IncompleteCopy::Report& report) {
    options.dry_run ? preview.finish(report, options.delete_extra)
                    : print_result(context, report, options.delete_extra);
  };
  try {
    finish({options.dry_run ? copy(next_monitor()) : context.with_progress(copy)});
  } catch (const IncompleteCopy& error) {
    // The error's own message has the first failure.
    const std::vector<CopyFailure>& failures = error.report().failures;
    for (std::size_t index = 1; index < failures.size(); ++index)
      console::say(failures[index].message);
    finish(error.report());
    throw;
  }
}

}  // namespace

Command cp_command() {
  return {.name = "cp",
          .operands = "SOURCE... DEST",
          .summary = "Copy plain files and objects",
          .details =
              "'cp -r A B' puts A's contents at B, whether or not B exists, so a rerun resumes\n"
              "and does not nest. Several sources land below DEST, by their names. A file that\n"
              "cannot be read or named is listed, and the rest are copied. '-' is standard\n"
              "input or output. A GLOB with no slash matches a name at any depth.\n"
              "-a implies -r.",
          .flags = {{.name = "recursive",
                     .help = "Copy folders and all that is below them",
                     .letter = 'r'},
                    archive_flag,
                    include_flag,
                    exclude_flag,
                    {"delete", "", "Then remove from the copy what the source lacks"},
                    {"dry-run", "", "List what would be copied and deleted, and change nothing"},
                    collective_flag},
          .examples = {"railyard cp model.pt s3://bucket/models/",
                       "railyard cp -r s3://bucket/dataset /nvme/dataset",
                       "railyard cp -r --delete --exclude '*.tmp' results s3://bucket/results",
                       "railyard cp - s3://bucket/results.tar < results.tar"},
          .run = cp};
}

}  // namespace railyard::cli
