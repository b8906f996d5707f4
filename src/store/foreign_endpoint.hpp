#pragma once

#include <fmt/core.h>

#include <string_view>

#include "railyard/error.hpp"
#include "railyard/text.hpp"

namespace railyard {

/// One of a store's endpoints belongs to another store. Unlike other conflicts, this is no fault of
/// the file whose request has met it.
class ForeignEndpoint : public Error {
 public:
  ForeignEndpoint(std::string_view location, std::string_view foreign, std::string_view others)
      : Error(ErrorKind::conflict,
              printable(fmt::format("the endpoints of {} are not one store: {} does not serve the "
                                    "same objects as {}; take it out of the list",
                                    location, foreign, others))) {}
};

inline bool is_foreign_endpoint(const Error& error) {
  return dynamic_cast<const ForeignEndpoint*>(&error) != nullptr;
}

}  // namespace railyard
