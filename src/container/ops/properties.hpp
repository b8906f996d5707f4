#pragma once

#include "container/container.hpp"
#include "container/format/object_class.hpp"
#include "railyard/containers.hpp"
#include "store/location.hpp"

// The properties that a container is made with, and the public view of them.
namespace railyard {

/// Makes the container, or opens one that has these very properties. Throws ErrorKind::conflict if
/// there is one with others. `object_class` stands for `options.oclass`.
ContainerInfo create_container(Container& container, const Location& location,
                               const ObjectClass& object_class, const ContainerOptions& options);

ContainerInfo describe_container(const Container& container, const Location& location);

/// With no value, the container keeps all checkpoints.
void set_keep(Container& container, std::optional<std::uint64_t> keep);

}  // namespace railyard
