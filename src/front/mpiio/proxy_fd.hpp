#pragma once

#include <string>

#include "front/mpiio/shared_file.hpp"

// MPI opens a name that exists nowhere, and gets a real descriptor of an empty file that cannot be
// written. The reads and writes that it makes on that descriptor go to the container.
namespace railyard::mpiio {

/// While it lives, this thread can open name().
class Placeholder {
 public:
  explicit Placeholder(SharedFile& file);
  Placeholder(const Placeholder&) = delete;
  ~Placeholder();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] SharedFile& file() const { return file_; }

 private:
  SharedFile& file_;
  std::string name_;
};

/// The class of this thread's last failed read or write, which MPI does not always pass on.
int take_failure();

}  // namespace railyard::mpiio
