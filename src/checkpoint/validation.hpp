#pragma once

#include "checkpoint/dataset.hpp"

// Validation of the records that are read from a cache or from another scavenger: every rank that a
// record names exists, and no path or range leads outside the dataset.
namespace railyard::checkpoint {

bool is_id(std::string_view text);

bool is_valid(const Dataset& dataset);
bool is_valid(const ParitySet& set, Rank ranks);
bool is_valid(const Manifest& manifest, Rank ranks);

}  // namespace railyard::checkpoint
