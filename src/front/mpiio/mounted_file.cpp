#include "front/mpiio/mounted_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "base/fuse_marks.hpp"
#include "front/intercept/store_variables.hpp"
#include "railyard/text.hpp"

namespace railyard::mpiio {

bool is_below_mount(const char* path) {
  // ROMIO takes what stands before a colon for the name of a driver.
  if (path[std::strcspn(path, ":/")] == ':') return false;
  const auto has_place = [](const char* name) {
    return ::getxattr(name, place_attribute, nullptr, 0) > 0;
  };
  return has_place(path) ||
         (errno == ENOENT && has_place((std::filesystem::path(path).parent_path() / ".").c_str()));
}

// Nothing is written through the descriptor. With O_APPEND, the mount takes no write token for it.
MountedFile::MountedFile(const std::string& path, int flags)
    : path_(std::filesystem::absolute(path)),
      descriptor_(::open(path.c_str(), flags | O_APPEND | O_CLOEXEC, DEFFILEMODE)) {
  if (descriptor_ < 0) fail("open");
}

MountedFile::~MountedFile() { ::close(descriptor_); }

void MountedFile::fail(std::string_view action) const {
  const int code = errno;
  throw FileError(ErrorKind::failed,
                  fmt::format("cannot {} {}: {}", action, printable(path_),
                              std::generic_category().message(code)),
                  code);
}

void MountedFile::sync() const {
  if (::fsync(descriptor_) != 0) fail("sync");
}

void MountedFile::remove() const {
  if (::unlink(path_.c_str()) != 0) fail("remove");
}

places::Place MountedFile::place() const {
  std::string items(XATTR_SIZE_MAX, '\0');
  if (::fgetxattr(descriptor_, place_attribute, items.data(), items.size() - 2) < 0)
    fail("find the container of");
  places::Place place{.container = items.c_str(), .has_container = true};
  const char* path = &items.at(place.container.size() + 1);
  place.path = path;
  intercept::use_store_variables(place.environment, path + place.path.size() + 1);
  return place;
}

std::uint64_t MountedFile::id() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail("look at");
  return status.st_ino;
}

}  // namespace railyard::mpiio
