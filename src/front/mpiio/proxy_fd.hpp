#pragma once

#include <string>

#include "front/mpiio/shared_file.hpp"

// Redirects the MPI library's own I/O. MPI opens a path that does not exist, and gets a real
// descriptor of an empty, unwritable file. Its reads and writes on that descriptor are intercepted,
// and go to the container.
namespace railyard::mpiio {

/// While this object exists, the thread that made it can open name() to reach `file`.
class ProxyFd {
 public:
  explicit ProxyFd(SharedFile& file);
  ProxyFd(const ProxyFd&) = delete;
  ~ProxyFd();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] SharedFile& file() const { return file_; }

 private:
  SharedFile& file_;
  std::string name_;
};

/// Returns and clears the error class of this thread's last failed read or write. MPI does not
/// always pass that error on.
int take_failure();

}  // namespace railyard::mpiio
