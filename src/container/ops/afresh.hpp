#pragma once

#include <optional>

#include "cluster/rendezvous.hpp"
#include "container/container.hpp"

namespace railyard {

/// For a restore that has failed under the setting start-afresh. True if the container has had
/// versions and none can be read whole; `keep` spares them from then on. Reads versions, newest
/// first, until one is whole. In a crew, whose workers all call it, one worker does that for all.
bool may_start_afresh(Store& store, const std::optional<WorkerSetup>& worker, std::string_view job,
                      Context& context);

}  // namespace railyard
