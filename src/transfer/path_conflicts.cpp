#include "transfer/path_conflicts.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/parallel.hpp"
#include "transfer/prefix_checker.hpp"

namespace railyard {

void refuse_object_as_folder(Store& store, const std::string& folder) {
  try {
    if (!store.stat(without_slash(folder), false) || !is_empty_folder(store, folder)) return;
  } catch (const Error& error) {
    // Write-only credentials cannot check this. The writes will report any worse problem.
    if (error.kind() == ErrorKind::denied) return;
    throw;
  }
  fail(ErrorKind::conflict, "{} must be a folder, but an object has that name; remove it first",
       store.url(without_slash(folder)));
}

void refuse_path_conflicts(const Plan& plan, Store& destination) {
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
    parallel_for(folders.size(), destination.traits().concurrency,
                 [&](std::size_t index) { refuse_object_as_folder(destination, folders[index]); });
  }
}

}  // namespace railyard
