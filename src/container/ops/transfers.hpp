#pragma once

#include <string_view>
#include <vector>

#include "container/container.hpp"
#include "railyard/client.hpp"

namespace railyard {

/// Describes a transfer without I/O, and so without its progress and its workers.
TransferInfo outline_transfer(const PendingVersion& transfer);

/// The unfinished transfers, oldest first.
std::vector<TransferInfo> list_transfers(Container& container);

/// Cancels the transfer whose id starts with `id`, stops its workers, and frees its data.
TransferInfo cancel_transfer(Container& container, std::string_view id, bool dry_run,
                             const Context& context);

}  // namespace railyard
