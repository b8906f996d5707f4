#pragma once

#include <fmt/core.h>

#include "railyard/error.hpp"
#include "railyard/text.hpp"

namespace railyard {

/// Thrown by Store::confirm_read(): the object is intact, but the bytes that were read were
/// corrupted in transit. A reader that has not yet delivered those bytes reads them again.
class GarbledRead : public Error {
 public:
  explicit GarbledRead(std::string_view location)
      : Error(ErrorKind::unavailable,
              printable(fmt::format("what was read of {} was damaged on the way, though the object "
                                    "is sound; discard it, and read it again",
                                    location))) {}
};

}  // namespace railyard
