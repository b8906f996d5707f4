#include "io/unnamed_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"

namespace railyard {

Descriptor create_unnamed_file(std::string& name) {
  std::error_code error;
  name = std::filesystem::temp_directory_path(error) / "railyard-XXXXXX";
  if (error) fail_errno(error.value(), "find", "the folder for temporary files (TMPDIR)");
  Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  if (!file) fail_errno(errno, "create", name);
  ::unlink(name.c_str());
  return file;
}

}  // namespace railyard
