#include "transfer/path_conflicts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "base/text.hpp"
#include "io/parallel.hpp"
#include "store/file_refusal.hpp"
#include "transfer/failure_policy.hpp"
#include "transfer/prefix_checker.hpp"

namespace railyard {
namespace {

bool is_blocked_by_object(Store& store, const std::string& folder) try {
  return store.stat(without_slash(folder), false) && is_empty_folder(store, folder);
} catch (const Error& error) {
  // Write-only credentials cannot check this. The writes will report any worse problem.
  if (error.kind() != ErrorKind::denied) throw;
  return false;
}

}  // namespace

FileFailure blocked_path(const Store& destination, std::string_view path) {
  const std::string location = destination.url(without_slash(path));
  const std::string_view problem =
      !is_folder_key(path) ? "file, but a folder is there; move it away"
      : destination.traits().file_system
          ? "folder, but a file or a symbolic link is there; move it away"
          : "folder, but an object has that name; remove it first";
  return {location, ErrorKind::conflict,
          printable(fmt::format("{} must be a {}", location, problem))};
}

bool is_blocked(Store& destination, const Entry& entry) try {
  if (!destination.traits().file_system || entry.path.empty()) return false;
  const auto present = destination.stat(without_slash(entry.path), false);
  return present && (present->type == FileType::folder) != (entry.type == FileType::folder);
} catch (const Error& error) {
  if (!concerns_one_file(error)) throw;
  return false;
}

void refuse_object_as_folder(Store& store, const std::string& folder) {
  if (is_blocked_by_object(store, folder))
    throw Error(ErrorKind::conflict, blocked_path(store, folder).message);
}

std::vector<std::string> folders_blocked_by_objects(const Plan& plan, Store& destination) {
  std::vector<std::string> blocked;
  std::mutex mutex;
  std::string previous;
  PrefixChecker own_files;
  for (std::size_t batch = 0; batch < plan.batch_count(); ++batch) {
    std::vector<std::string> folders;
    for (const Segment& segment : plan.batch(batch)) {
      const std::string& path = segment.entry.path;
      if (segment.part > 0) continue;
      const auto above = own_files.add(path);
      for (auto folder = parent_of(path); !previous.starts_with(folder);
           folder = parent_of(folder)) {
        if (std::ranges::count(above, without_slash(folder), &PrefixChecker::File::path) == 0)
          folders.emplace_back(folder);
      }
      previous = path;
    }
    parallel_for(folders.size(), destination.traits().concurrency, [&](std::size_t index) {
      // A name that the store refuses is left for the writes to report.
      catch_refusal(true, [&] {
        if (!is_blocked_by_object(destination, folders[index])) return;
        const std::lock_guard lock(mutex);
        blocked.push_back(folders[index]);
      });
    });
  }
  std::ranges::sort(blocked);
  return blocked;
}

}  // namespace railyard
