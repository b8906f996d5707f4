#pragma once

#include <stdexcept>
#include <string>

#include "railyard/export.hpp"

namespace railyard {

/// Tells the caller what to do next. The values are the command's exit codes.
enum class ErrorKind {
  failed = 1,            ///< None of the causes below.
  invalid = 2,           ///< An argument or a setting cannot be used.
  not_found = 3,         ///< No such file, bucket, container or version.
  conflict = 4,          ///< A name is taken, or something else is in the way.
  denied = 5,            ///< Credentials, permissions or a certificate.
  damaged = 6,           ///< Stored bytes are missing or fail their checksum.
  unavailable = 7,       ///< The store did not answer in time. The same call resumes.
  no_space = 8,          ///< A full disk, a quota or a file-size limit. The same call resumes.
  source_changed = 9,    ///< The source changed while it was read.
  outcome_unknown = 10,  ///< A commit may have happened. The same call resolves it.
  unsupported = 11,      ///< A newer format, or a store that lacks create-if-absent.
  cancelled = 130,       ///< Stopped on request. The same call resumes.
};

/// The one exception that the library throws. Its message is one line: the file, the cause and
/// what to do.
class RAILYARD_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace railyard
