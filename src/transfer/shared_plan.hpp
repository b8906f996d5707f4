#pragma once

#include <memory>

#include "cluster/coordinator.hpp"
#include "transfer/plan.hpp"

// One worker walks the source and publishes the plan in shards. The others read only the shards of
// the batches that they take.
namespace railyard {

void publish_plan(const Plan& plan, Coordinator& crew);

/// The plan that was published with this head.
std::unique_ptr<Plan> published_plan(const Plan::Head& head, Coordinator& crew);

}  // namespace railyard
