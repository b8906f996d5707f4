#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>

#include "base/child.hpp"
#include "context.hpp"
#include "format.hpp"
#include "hosts.hpp"
#include "json_values.hpp"
#include "launch/spec_delivery.hpp"
#include "other_user.hpp"
#include "removal.hpp"

namespace railyard::cli {
namespace {

constexpr Flag force_flag{"force", "", "Also remove what is not durable, and so lose it"};
constexpr Duration child_poll_interval = 5ms;

enum class Verb : std::uint8_t { list, clean };

// The entries are JSON from the start, as those of other users come from another process.
struct Survey {
  Json entries = Json::array();
  std::optional<Error> failure;  ///< For one user. The others are still served.
};

Json own_entries(Verb verb, const Arguments& arguments, const Context& context) {
  const Caches caches(context.client());
  const std::string& folder = arguments.operands[0];
  const CleanOptions options{arguments.has(force_flag.name), arguments.has(dry_run_flag.name)};
  return array_of(verb == Verb::list ? caches.list(folder, next_monitor())
                                     : caches.clean(folder, options, next_monitor()),
                  [user = name_of_user(::geteuid())](const CacheEntry& entry) {
                    Json object{{"user", text(user)},
                                {"container", text_or_null(entry.container)},
                                {"name", text_or_null(entry.name)},
                                {"kind", entry.kind},
                                {"bytes", entry.bytes},
                                {"durable", entry.is_durable},
                                {"in_use", entry.is_in_use},
                                {"removed", entry.is_removed}};
                    put_name(object, "folder", entry.folder);
                    return object;
                  });
}

// A process cannot return from one user's rights, so each user gets a new one.
Json entries_of(std::uint32_t user, Verb verb, const Arguments& arguments, const Context& context) {
  std::vector<std::string> words{
      std::filesystem::read_symlink("/proc/self/exe"), "cache",
      verb == Verb::list ? "list" : "clean",           "--json",
      fmt::format("--{}={}", user_flag.name, user),    absolute_location(arguments.operands[0])};
  for (const Flag& flag : {force_flag, dry_run_flag}) {
    if (arguments.has(flag.name)) words.push_back(fmt::format("--{}", flag.name));
  }
  const Descriptor output = launch::memory_file();
  Child child(words, with_settings(context.settings()),
              {.output = output.get(), .errors = STDERR_FILENO, .own_session = true}, "railyard");
  for (; !child.has_ended(); std::this_thread::sleep_for(child_poll_interval)) {
    if (stop_signal() != 0) fail_cancelled();
  }
  if (child.exit_code() != 0) {
    fail(ErrorKind::failed, "the cache of {} is left out, after {}", name_of_user(user),
         child.ending());
  }
  std::string document(::lseek(output.get(), 0, SEEK_END), '\0');
  document.resize(output.read_at(0, document, "a list of datasets"));
  return Json::parse(document);
}

Survey survey(Verb verb, const Arguments& arguments, const Context& context) {
  if (arguments.has(user_flag.name)) {
    const Settings settings = become_user(arguments.value(user_flag.name), context.settings());
    return {own_entries(verb, arguments, context.with_settings(settings))};
  }
  Survey found{own_entries(verb, arguments, context)};
  for (const std::uint32_t user : Caches::users(arguments.operands[0])) {
    if (user == ::geteuid()) continue;
    if (::geteuid() != 0) {
      context.notice(
          fmt::format("{} has a cache there too, which root can see", name_of_user(user)));
      continue;
    }
    try {
      for (Json& entry : entries_of(user, verb, arguments, context))
        found.entries.push_back(std::move(entry));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      found.failure = error;
    }
  }
  return found;
}

Row row_of(const Json& entry) {
  const auto cell = [&](const char* key) {
    return entry.at(key).is_null() ? "-" : entry.at(key).get<std::string>();
  };
  const auto answer = [&](const char* key) { return entry.at(key).get<bool>() ? "yes" : "no"; };
  return {cell("user"),
          cell("container"),
          cell("name"),
          cell("kind"),
          format_size(entry.at("bytes")),
          answer("durable"),
          answer("in_use")};
}

void list(const Arguments& arguments, Context& context) {
  const Survey found = survey(Verb::list, arguments, context);
  std::vector<Row> rows{{"USER", "CONTAINER", "NAME", "KIND", "SIZE", "DURABLE", "IN USE"}};
  for (const Json& entry : found.entries) rows.push_back(row_of(entry));
  context.print(context.json() ? document(found.entries) : format_table(rows));
  if (found.failure) throw Error(*found.failure);
}

void summarize_cleaning(const Json& entries, bool is_dry_run, Context& context) {
  std::uint64_t freed_bytes = 0;
  for (const Json& entry : entries) {
    const Row row = row_of(entry);
    std::string_view fate = is_dry_run ? "would be removed" : "removed";
    if (entry.at("removed")) {
      freed_bytes += entry.at("bytes").get<std::uint64_t>();
    } else {
      fate = entry.at("in_use") ? "stays, as a job uses it"
                                : "stays, as it is not durable; use scavenge --clean, or --force";
    }
    context.summarize(
        fmt::format("{} ({} of {} for {}, {}): {}", row[2], row[3], row[0], row[1], row[4], fate));
  }
  context.summarize(
      fmt::format("{} {}", is_dry_run ? "would free" : "freed", format_size(freed_bytes)));
}

void clean(const Arguments& arguments, Context& context) {
  const Survey found = survey(Verb::clean, arguments, context);
  if (context.json()) {
    context.print(document(found.entries));
  } else {
    summarize_cleaning(found.entries, arguments.has(dry_run_flag.name), context);
  }
  if (found.failure) throw Error(*found.failure);
}

}  // namespace

std::vector<Command> cache_commands() {
  return {{.name = "cache list",
           .operands = "CACHE",
           .summary = "List the datasets in this node's caches",
           .details = "Each has its user, its container, its size here, and whether it is\n"
                      "durable. Root sees those of all users.",
           .flags = {user_flag},
           .examples = {"railyard cache list /dev/shm"},
           .run = list},
          {.name = "cache clean",
           .operands = "CACHE",
           .summary = "Remove what is durable from this node's caches",
           .details = "What a live job uses always stays. Root cleans for all users, with the\n"
                      "rights of each.",
           .flags = {force_flag, dry_run_flag, user_flag},
           .examples = {"railyard cache clean /dev/shm",
                        "railyard cache clean /nvme --user \"$SLURM_JOB_USER\" --force"},
           .run = clean}};
}

}  // namespace railyard::cli
