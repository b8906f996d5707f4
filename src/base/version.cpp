#include "railyard/text.hpp"

namespace railyard {

std::string_view library_version() { return RAILYARD_VERSION; }

}  // namespace railyard
