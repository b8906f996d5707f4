#include "store/access.hpp"

#include <sys/stat.h>

namespace railyard {

Attributes access_through(Attributes file, const Attributes& folder) {
  if (file.mode == Attributes::unknown || folder.mode == Attributes::unknown) return file;
  if ((folder.mode & S_IXOTH) == 0) file.mode &= ~S_IRWXO;
  if ((mode_in_group(folder, file.group) & S_IXGRP) == 0) file.mode &= ~S_IRWXG;
  return file;
}

std::uint32_t mode_in_group(const Attributes& file, std::uint32_t group) {
  if (file.mode == Attributes::unknown || file.group == Attributes::unknown || file.group == group)
    return file.mode;
  const std::uint32_t both = file.mode >> 3 & file.mode & S_IRWXO;
  return (file.mode & ~(S_IRWXG | S_IRWXO)) | both << 3 | both;
}

Attributes common_access(const Attributes& left, const Attributes& right) {
  if (left.mode == Attributes::unknown) return {.mode = right.mode, .group = right.group};
  return {.mode = left.mode & mode_in_group(right, left.group), .group = left.group};
}

}  // namespace railyard
