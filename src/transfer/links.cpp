#include "transfer/links.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/path.hpp"

namespace railyard {
namespace {

namespace fs = std::filesystem;

// Linux follows no more, so a link that has resolved needs more only if it has changed meanwhile.
constexpr std::size_t max_links_followed = 40;

fs::path follow(fs::path folder, const fs::path& path, std::vector<std::string>& links) {
  std::error_code error;
  for (const fs::path& name : path) {
    const fs::path next = without_slash((folder / name).lexically_normal().native());
    if (links.size() < max_links_followed && fs::is_symlink(next, error)) {
      links.push_back(next);
      folder = follow(folder, fs::read_symlink(next, error), links);
    } else {
      folder = next.empty() ? "/" : next;
    }
  }
  return folder;
}

}  // namespace

std::optional<std::string> target_outside(const std::string& link, const std::string& root) {
  std::error_code error;
  const fs::path target = fs::canonical(link, error);
  // A link to nothing, or to a device, has no data to lose.
  if (error || !(fs::is_regular_file(target, error) || fs::is_directory(target, error)))
    return std::nullopt;
  const fs::path top = fs::canonical(root, error);
  if (std::ranges::mismatch(top, target).in1 == top.end()) return std::nullopt;
  return target.native();
}

void refuse_link_out_of_tree(const std::string& link, const std::string& root) {
  const auto target = target_outside(link, root);
  if (!target) return;
  fail(ErrorKind::invalid,
       "{} is a link to {}, outside the folder that is saved, so the version would lack that; "
       "--follow-links saves what links lead to, and --keep-links the links alone",
       link, *target);
}

std::vector<std::string> paths_behind(const std::string& link) {
  std::error_code error;
  if (!fs::exists(link, error)) return {};
  std::vector<std::string> paths;
  const fs::path target = follow(fs::canonical(fs::path(link).parent_path(), error),
                                 fs::read_symlink(link, error), paths);
  paths.push_back(target);
  return paths;
}

void refuse_link_over_its_target(const std::string& link, const std::string& source,
                                 const std::string& destination) {
  std::error_code error;
  const fs::path top = fs::canonical(destination, error);
  if (error) return;
  for (const fs::path path : paths_behind(link)) {
    const fs::path below = path.lexically_relative(top);
    if (below.empty() || *below.begin() == "..") continue;
    const fs::path incoming = source / below;
    const bool is_lost = fs::is_symlink(path, error)
                             ? below == fs::path(link).lexically_relative(source)
                             : fs::is_regular_file(path, error) && fs::is_symlink(incoming, error);
    if (!is_lost) continue;
    fail(ErrorKind::conflict,
         "cannot replace {} with a link to itself, or to what leads to it; move it away, or name "
         "another destination",
         path.native());
  }
}

}  // namespace railyard
