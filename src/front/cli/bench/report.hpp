#pragma once

#include <string>
#include <vector>

#include "runs.hpp"

namespace railyard::cli::bench {

inline constexpr std::string_view disclaimer =
    "This is modelled on MLPerf Storage, and is not an official result.";
inline constexpr std::string_view no_barrier_disclaimer =
    "Unlike MLPerf's, the ranks do not meet at each step: a job would do no better than the "
    "lowest.";

std::string describe(const Training& training, const std::vector<TrainingResult>& results);
std::string describe(const Checkpointing& plan, const CheckpointResult& result);

/// The latency that this share of the samples did not exceed.
double percentile(const TrainingResult& result, double share);
/// Adds up the totals and the seconds of the runs.
Summary sum_of(const std::vector<Summary>& runs);

// Defined in json.cpp, with the other JSON documents.
std::string to_json(const Training& training, const std::vector<TrainingResult>& results,
                    bool fits_in_memory);
std::string to_json(const Checkpointing& plan, const CheckpointResult& result, bool fits_in_memory);

}  // namespace railyard::cli::bench
