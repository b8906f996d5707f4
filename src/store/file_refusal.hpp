// Errors of a destination that need not concern any other file.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "railyard/error.hpp"
#include "store/foreign_endpoint.hpp"
#include "store/store.hpp"

namespace railyard {

/// Whether a write may have failed for the file's name, its folder's rights or what is in its way.
/// A full disk, and a store that is broken or away, are no such causes.
inline bool is_file_refusal(const Error& error) {
  if (is_foreign_endpoint(error)) return false;
  return error.kind() == ErrorKind::invalid || error.kind() == ErrorKind::conflict ||
         error.kind() == ErrorKind::denied;
}

/// Runs `write`. If `catches`, returns a refusal instead of throwing it.
inline std::optional<Error> catch_refusal(bool catches, const std::function<void()>& write) {
  try {
    write();
    return std::nullopt;
  } catch (const Error& error) {
    if (!catches || !is_file_refusal(error)) throw;
    return error;
  }
}

/// Thrown by Writer::flush() if one file cannot be given its name. The writer has dropped that
/// file, and another flush() goes on with the rest.
class RenameRefused : public Error {
 public:
  RenameRefused(const Error& cause, std::string file_key)
      : Error(cause), key(std::move(file_key)) {}

  std::string key;
};

/// Flushes all files but those that are refused. `on_refusal` runs in a handler, and may rethrow.
inline void flush_past_refusals(Writer& writer,
                                const std::function<void(const RenameRefused&)>& on_refusal) {
  for (;;) {
    try {
      return writer.flush();
    } catch (const RenameRefused& error) {
      on_refusal(error);
    }
  }
}

}  // namespace railyard
