#pragma once

#include <optional>
#include <string>

#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard {

/// If the newest records of a log are lost, continues it from the last intact one, and returns a
/// sentence that says what was lost. Nobody else may be writing to the container. Throws
/// ErrorKind::unavailable if a target, which may have those records, is disabled.
std::optional<std::string> recover_log(Store& store, const Context& context);

}  // namespace railyard
