#include <utility>

#include "command.hpp"
#include "context.hpp"
#include "format.hpp"
#include "json.hpp"

namespace railyard::cli {
namespace {

// Prints files as they come, as lines or as a JSON array, so that a listing takes constant memory.
class Listing {
 public:
  explicit Listing(Context& context) : context_(&context) {}

  Client::FileVisitor visitor() {
    return [this](const FileInfo& file) {
      if (!context_->json()) return context_->print(line_of(file));
      context_->print((std::exchange(empty_, false) ? "[\n" : ",\n") + json_element(file));
    };
  }

  void finish() {
    if (context_->json()) context_->print(empty_ ? "[]\n" : "\n]\n");
  }

 private:
  static std::string line_of(const FileInfo& file) {
    std::string name = file.path;
    if (file.type == FileType::folder) name += '/';
    if (file.type == FileType::link) name += " -> " + file.link_target;
    return fmt::format("{:<20}  {:>13}  {}\n", file.modified ? format_time(*file.modified) : "-",
                       file.type == FileType::file ? std::to_string(file.bytes) : "-",
                       printable(name));
  }

  Context* context_;
  bool empty_ = true;
};

constexpr Flag name_flag{"name", "NAME", "Look into this version of a container"};
constexpr Flag newest_flag{"newest", "", "Look into the newest version of a container"};

// The version that --name or --newest selects. Nothing if neither is given, for plain files.
std::optional<BrowseOptions> version_of(const Arguments& arguments) {
  if (!arguments.has("name") && !arguments.has("newest")) return std::nullopt;
  if (arguments.has("name") && arguments.has("newest")) {
    fail(ErrorKind::invalid, "--name and --newest both choose a version; drop one");
  }
  return BrowseOptions{arguments.value("name"), arguments.has("recursive")};
}

void ls(const Arguments& arguments, Context& context) {
  Listing listing(context);
  if (const auto version = version_of(arguments)) {
    Containers(context.client())
        .list(arguments.operands, listing.visitor(), *version, next_monitor());
  } else if (arguments.operands.size() > 1) {
    fail(ErrorKind::invalid,
         "too many arguments: ls takes a PATH only with --name or --newest; add one");
  } else {
    context.client().list(arguments.operands[0], listing.visitor(),
                          {.recursive = arguments.has("recursive")}, next_monitor());
  }
  listing.finish();
}

void cat(const Arguments& arguments, Context& context) {
  if (context.json()) {
    fail(ErrorKind::invalid, "cat prints the files' own bytes; leave out --json");
  }
  const auto sink = [&](std::string_view bytes) { context.print(bytes); };
  if (const auto version = version_of(arguments)) {
    return Containers(context.client()).read(arguments.operands, sink, *version, next_monitor());
  }
  for (const std::string& file : arguments.operands) {
    context.client().read(file, sink, next_monitor());
  }
}

Summary remove_each(const Arguments& arguments, const Client& client,
                    const Client::FileVisitor& visit) {
  const RemoveOptions options{.recursive = arguments.has("recursive"),
                              .dry_run = arguments.has("dry-run")};
  Summary sum;
  for (const std::string& location : arguments.operands) {
    const Summary summary = client.remove(location, visit, options, next_monitor());
    sum.totals.files += summary.totals.files;
    sum.totals.bytes += summary.totals.bytes;
    sum.seconds += summary.seconds;
  }
  return sum;
}

void rm(const Arguments& arguments, Context& context) {
  if (!arguments.has("dry-run")) {
    context.report("removed", remove_each(arguments, context.client(), {}));
    return;
  }
  Listing listing(context);
  const Summary summary = remove_each(arguments, context.client(), listing.visitor());
  listing.finish();
  if (!context.json()) context.summarize("would remove " + format_amount(summary.totals));
}

Flag recursive(std::string_view help) { return {.name = "recursive", .help = help, .letter = 'r'}; }

}  // namespace

std::vector<Command> file_commands() {
  return {
      cp_command(),
      {.name = "ls",
       .operands = "LOCATION [PATH]",
       .summary = "List a folder, a prefix or a version",
       .details = "Prints each entry's time (UTC), size in bytes and path, in byte order. In a\n"
                  "version, name CONTAINER/PATH or CONTAINER PATH.",
       .flags = {recursive("List all that is below it"), name_flag, newest_flag},
       .examples = {"railyard ls s3://bucket/run42", "railyard ls -r --json /lustre/dataset",
                    "railyard ls s3://bucket/run42/ranks --name step-100"},
       .run = ls},
      {.name = "cat",
       .operands = "FILE...",
       .summary = "Write files to standard output",
       .details = "Fetches ahead, over every path. In a version, name CONTAINER/PATH... or\n"
                  "CONTAINER PATH...; every byte is checked.",
       .flags = {name_flag, newest_flag},
       .examples = {"railyard cat s3://bucket/dataset.tar | tar -x",
                    "railyard cat s3://bucket/run42/config.json --newest"},
       .run = cat},
      {.name = "rm",
       .operands = "LOCATION...",
       .summary = "Remove plain files and objects",
       .details = "Stops at the first location that cannot be removed.",
       .flags = {recursive("Remove folders and all that is below them"),
                 {"dry-run", "", "List what would go, and remove nothing"}},
       .examples = {"railyard rm -r --dry-run s3://bucket/scratch"},
       .run = rm},
  };
}

}  // namespace railyard::cli
