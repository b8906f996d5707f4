#pragma once

#include "checkpoint/cache.hpp"
#include "checkpoint/redundancy_layout.hpp"
#include "cluster/collectives.hpp"

namespace railyard::checkpoint {

/// Gives a share its checksums, from its files below `folder`.
void take_checksums(Share& share, Store& store, const std::string& folder, const Seat& seat,
                    const Context& context);

/// Collective. Makes durable files a complete dataset: takes checksums and parity in one reading,
/// writes each rank's manifest, and marks the caches. A share that has checksums is held to them.
void seal(Peers& peers, const Dataset& dataset, const Shelf& shelf, Share share, const Seat& seat,
          const Context& context);

}  // namespace railyard::checkpoint
