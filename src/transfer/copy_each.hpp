#pragma once

#include "railyard/client.hpp"
#include "transfer/copy_list.hpp"

namespace railyard {

/// Does what Client::copy_each() promises. Every plan passes the guard before any byte moves.
void copy_each(EngineHandle& engine, const std::vector<FilePair>& pairs,
               const CopyEachOptions& options, const PlanGuard& guard);

}  // namespace railyard
