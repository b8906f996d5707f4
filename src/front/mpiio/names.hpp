#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace railyard::mpiio {

/// What follows "railyard:". Nothing for any other name.
std::optional<std::string_view> location_in(const char* name);

struct Place {
  std::string container;
  std::string path;
};

/// The container is the nearest one above the file or, if there is none, the file's own folder.
Place find_place(std::string_view location);

}  // namespace railyard::mpiio
