#pragma once

#include "checkpoint/dataset.hpp"

// Whether what a cache or a scavenger has recorded can be followed: every rank that it names
// exists, and no path or range leads outside the dataset.
namespace railyard::checkpoint {

bool is_id(std::string_view text);

bool is_sound(const Dataset& dataset);
bool is_sound(const ParitySet& set, Rank ranks);
bool is_sound(const Manifest& manifest, Rank ranks);

}  // namespace railyard::checkpoint
