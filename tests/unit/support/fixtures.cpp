#include "support/fixtures.hpp"

namespace railyard {

std::string fixture(const std::string& name) { return FIXTURES "/" + name; }

}  // namespace railyard
