#pragma once

#include <mpi.h>

#include <functional>
#include <string>
#include <string_view>

#include "base/log.hpp"
#include "front/places/place.hpp"
#include "railyard/error.hpp"

namespace railyard::mpiio {

/// A call that MPI has an error class for.
class Refusal : public Error {
 public:
  Refusal(int error_class, std::string_view location, std::string_view cause,
          std::string_view advice);

  [[nodiscard]] int error_class() const { return error_class_; }

 private:
  int error_class_;
};

struct Failure {
  int error_class = MPI_SUCCESS;
  std::string message;

  explicit operator bool() const { return error_class != MPI_SUCCESS; }
};

Failure failure_of(const std::function<void()>& work);

/// Tells of a failure, and returns its class.
int attempt(const std::function<void()>& work);

/// Gives an error to the file's handler, which may be MPI_FILE_NULL's, and returns it.
int raise(MPI_File handle, int error_class);

/// Likewise, for a step that returns an error class, and throws if MPI itself fails.
int run(MPI_File handle, const std::function<int()>& step);

}  // namespace railyard::mpiio
