#pragma once

#include "railyard/containers.hpp"
#include "store/engine.hpp"

namespace railyard {

/// Returns the containers that went with the pool. It may be killed and run again.
std::vector<ContainerInfo> destroy_pool(EngineHandle& engine, const Location& location,
                                        const DestroyOptions& options);

}  // namespace railyard
