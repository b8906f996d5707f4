#pragma once

#include <string_view>
#include <vector>

#include "container/container.hpp"
#include "railyard/client.hpp"

namespace railyard {

/// All but its progress and its workers, which the store would have to be asked for.
TransferInfo outline_transfer(const Reservation& transfer);

/// The unfinished transfers, oldest first.
std::vector<TransferInfo> list_transfers(Container& container);

/// Ends the transfer whose id starts like this, stops its workers, and frees what it held.
TransferInfo cancel_transfer(Container& container, std::string_view id, bool dry_run,
                             const Context& context);

}  // namespace railyard
