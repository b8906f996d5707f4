#pragma once

#include <mpi.h>

#include <functional>
#include <string>
#include <string_view>

#include "railyard/client.hpp"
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

/// On standard error, since an MPI error has no room for the cause.
void tell(std::string_view message);
Client::NoticeHandler notice_handler();

/// Gives an error to the file's handler, which may be MPI_FILE_NULL's, and returns it.
int raise(MPI_File handle, int error_class);

}  // namespace railyard::mpiio
