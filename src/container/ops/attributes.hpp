#pragma once

#include <map>
#include <optional>
#include <string>

#include "container/container.hpp"

// What users note about a container. Every record repeats it, which is why it is kept small.
namespace railyard {

std::map<std::string, std::string> attributes_of(const Record& record);

/// With no value, removes it. Throws ErrorKind::invalid beyond the limits.
void set_attribute(Container& container, std::string_view name,
                   const std::optional<std::string>& value);

}  // namespace railyard
