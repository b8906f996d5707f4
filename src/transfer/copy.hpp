#pragma once

#include <string_view>

#include "transfer/plan.hpp"

namespace railyard {

/// Carries out a plan as plain files: what cp and restore have in common. Files are replaced by
/// rename, and those that provably match are skipped. Bookkeeping lies in the destination, in a
/// folder named after `origin`, until the copy has succeeded.
void copy_plainly(const Plan& plan, const Sources& sources, std::string_view origin,
                  Store& destination, Context& context);

}  // namespace railyard
