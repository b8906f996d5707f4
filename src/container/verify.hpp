#pragma once

#include "base/context.hpp"
#include "container/record.hpp"
#include "railyard/client.hpp"

namespace railyard {

/// Reads and checks the index and every byte of a version, and adds what is damaged to the report.
void verify_version(Store& store, const VersionRecord& version, Verification& report,
                    Context& context);

}  // namespace railyard
