#pragma once

#include <string>
#include <string_view>

#include "front/intercept/protocol.hpp"
#include "railyard/settings.hpp"

namespace railyard::intercept {

/// Replaces the variables that locate the store by a mount's. Those are each NAME=VALUE and a NUL,
/// with an empty one last.
inline void use_store_variables(Environment& environment, const char* variables) {
  for (const char* name : store_variables) environment.erase(name);
  for (std::string_view each = variables; !each.empty(); each = each.data() + each.size() + 1) {
    const std::size_t equals = each.find('=');
    environment[std::string(each.substr(0, equals))] = each.substr(equals + 1);
  }
}

}  // namespace railyard::intercept
