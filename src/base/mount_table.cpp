#include "base/mount_table.hpp"

#include <mntent.h>

#include <array>
#include <cstdio>
#include <memory>

#include "base/path.hpp"

namespace railyard {

std::set<std::string> mount_points(const char* table) {
  std::set<std::string> found;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(::setmntent(table, "re"), ::endmntent);
  mntent entry{};
  std::array<char, 16384> text{};
  while (file && ::getmntent_r(file.get(), &entry, text.data(), text.size()) != nullptr) {
    const std::string_view folder = without_slash(entry.mnt_dir);
    if (folder.starts_with('/')) found.emplace(folder);
  }
  return found;
}

std::string mount_point_of(const std::string& path) {
  std::string deepest = "/";
  for (const std::string& point : mount_points()) {
    if ((path + '/').starts_with(point + '/')) deepest = point;
  }
  return deepest;
}

}  // namespace railyard
