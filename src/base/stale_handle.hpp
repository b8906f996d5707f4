#pragma once

#include "railyard/error.hpp"

namespace railyard {

/// What fail_errno() throws for ESTALE: another node has removed or replaced what a descriptor, or
/// a cached name, stood for. That proves nothing about the name, which must be looked up again.
class StaleHandle : public Error {
 public:
  using Error::Error;
};

}  // namespace railyard
