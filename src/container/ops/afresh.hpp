#pragma once

#include <optional>

#include "cluster/rendezvous.hpp"
#include "container/container.hpp"

namespace railyard {

/// Decides whether a job whose restore has failed may start from nothing, under the setting
/// start-afresh. True if the container has had versions and none can be read whole; `keep` spares
/// them from then on. Reads versions, newest first, until one is whole. In a crew, all workers call
/// it, and one decides for all.
bool may_start_afresh(Store& store, const std::optional<WorkerSetup>& worker, std::string_view job,
                      Context& context);

}  // namespace railyard
