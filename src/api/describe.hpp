#pragma once

#include "container/container.hpp"
#include "railyard/containers.hpp"
#include "store/location.hpp"

// The public views of a container's records.
namespace railyard {

Version describe_version(const VersionRecord& version);

/// `pool` is the location of the container's pool, or empty.
ContainerInfo describe_container(const Container& container, const Location& location,
                                 std::string pool);

}  // namespace railyard
