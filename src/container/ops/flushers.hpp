// What the workers of a flush leave in its work folder, to show that they live and who they are.
#pragma once

#include <string>
#include <vector>

#include "railyard/client.hpp"
#include "store/store.hpp"

namespace railyard {

/// The heartbeat that all who send a part share.
std::string part_heartbeat_key(const std::string& work_folder, std::uint32_t part);

void announce_flusher(Store& store, const std::string& work_folder, std::uint32_t part,
                      const WorkerInfo& worker);

/// By rank. Each was last seen when its part was.
std::vector<WorkerInfo> list_flushers(Store& store, const std::string& work_folder);

}  // namespace railyard
