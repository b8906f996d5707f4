#pragma once

#include <fmt/core.h>

#include "railyard/error.hpp"
#include "railyard/text.hpp"

namespace railyard {

/// From Store::confirm_read: the object is sound, but what was read of it was damaged on the way.
/// A reader that has not yet handed those bytes over reads them again.
class GarbledRead : public Error {
 public:
  explicit GarbledRead(std::string_view location)
      : Error(ErrorKind::unavailable,
              printable(fmt::format("what was read of {} was damaged on the way, though the object "
                                    "is sound; discard it, and read it again",
                                    location))) {}
};

}  // namespace railyard
