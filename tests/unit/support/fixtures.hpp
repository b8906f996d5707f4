#pragma once

#include <string>

namespace railyard {

/// The path of a file in tests/fixtures.
std::string fixture(const std::string& name);

}  // namespace railyard
