#pragma once

#include <string_view>

#include "transfer/plan.hpp"

namespace railyard {

/// Carries out a plan as plain files: what cp and restore have in common. Files are replaced by
/// rename, and those that provably match are skipped. Bookkeeping lies in the destination, in a
/// folder named after `origin`, until the copy has succeeded.
void copy_plainly(const Plan& plan, const Sources& sources, std::string_view origin,
                  Store& destination, Context& context);

/// Frees what unfinished copies from `origin` hold, whatever their plans were: uploads,
/// bookkeeping, and temporary files in these folders. Finished files stay.
void abandon_plain_copy(std::string_view origin, Store& destination,
                        const std::vector<std::string>& folders);

}  // namespace railyard
