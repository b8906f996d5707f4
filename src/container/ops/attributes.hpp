#pragma once

#include <map>
#include <optional>
#include <string>

#include "container/container.hpp"

// The user attributes of a container. Every record repeats them, so their size is limited.
namespace railyard {

std::map<std::string, std::string> attributes_of(const Record& record);

/// Sets an attribute or, with no value, removes it. Throws ErrorKind::invalid beyond the limits.
void set_attribute(Container& container, std::string_view name,
                   const std::optional<std::string>& value);

/// Throws ErrorKind::invalid unless a version may have these.
void check_version_attributes(const Properties& attributes);

}  // namespace railyard
