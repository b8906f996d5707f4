#pragma once

#include "container/container.hpp"
#include "railyard/client.hpp"
#include "store/engine.hpp"

namespace railyard {

/// Repairs the pool's targets and the container's log. Call it before opening the container.
void prepare_repair(EngineHandle& engine, const Location& container, const VerifyOptions& options,
                    Verification& report);

/// Verifies, or repairs, the catalogue, the versions and the log of an open container.
void verify_container(Container& container, const VerifyOptions& options, Verification& report,
                      Context& context);

}  // namespace railyard
