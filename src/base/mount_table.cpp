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

std::set<std::string> mount_points_above(const std::string& path, const char* table) {
  std::set<std::string> found = mount_points(table);
  std::erase_if(found,
                [&](const std::string& folder) { return !(path + '/').starts_with(folder + '/'); });
  return found;
}

std::string mount_point_of(const std::string& path) {
  const std::set<std::string> above = mount_points_above(path);
  return above.empty() ? "/" : *above.rbegin();
}

}  // namespace railyard
