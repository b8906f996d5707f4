#pragma once

#include <mpi.h>

#include <functional>
#include <string>
#include <string_view>

#include "base/log.hpp"
#include "front/places/place.hpp"
#include "railyard/error.hpp"

namespace railyard::mpiio {

/// An error that carries the MPI error class to return.
class MpiError : public Error {
 public:
  MpiError(int error_class, std::string_view location, std::string_view cause,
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

/// Runs `work`. If it throws, prints the message. Returns the MPI error class, or MPI_SUCCESS.
int attempt(const std::function<void()>& work);

/// Passes an error to the error handler of `handle`, which may be MPI_FILE_NULL, and returns it.
int raise(MPI_File handle, int error_class);

}  // namespace railyard::mpiio
