#pragma once

#include "api/call.hpp"

namespace railyard {

/// Throws unless one plain file may be written at this location, and describes that file. What it
/// learns of a folder in S3 serves the process for a few seconds, so that most writes of small
/// objects cost one request.
FileSpec check_plain_write(Call& call, const Location& where);

}  // namespace railyard
