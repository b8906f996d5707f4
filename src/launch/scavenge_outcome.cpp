#include "launch/scavenge_outcome.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "railyard/text.hpp"

namespace railyard::launch {
namespace {

using Fate = ScavengedDataset::Fate;

bool is_written(const ScavengedDataset& dataset) {
  return dataset.fate == Fate::saved || dataset.fate == Fate::would_save;
}

bool has_no_cache(const HostReport& host) {
  return host.state == HostState::ended && host.exit_code == static_cast<int>(ErrorKind::not_found);
}

Error failure_of(const HostReport& host, std::string_view meaning) {
  return {kind_of_exit(host.exit_code).value_or(ErrorKind::unavailable),
          printable(fmt::format("{}: {}: {}", meaning, host.host, host.error()))};
}

}  // namespace

ScavengeOutcome outcome_of(const std::vector<ScavengedHost>& hosts) {
  std::vector<Scavenging> results;
  const HostReport* failed = nullptr;  // A host whose worker exited with an error.
  const HostReport* absent = nullptr;
  for (const auto& [report, result] : hosts) {
    if (result) {
      results.push_back(*result);
    } else if (!has_no_cache(report)) {
      const HostReport*& first = report.state == HostState::ended ? failed : absent;
      if (first == nullptr) first = &report;
    }
  }
  const HostReport* failed_host = failed != nullptr ? failed : absent;
  if (results.empty()) {
    return {.doubt = failure_of(failed_host != nullptr ? *failed_host : hosts.front().report,
                                "no worker finished")};
  }
  const Scavenging merged = merge_scavengings(results);
  // Each node's cache describes the whole job, so a dataset's fate covers the absent nodes too.
  const bool covered = failed != nullptr ? std::ranges::any_of(merged.datasets, is_written)
                                         : !merged.datasets.empty();
  if (failed_host == nullptr || covered) return {merged};
  return {merged,
          failure_of(*failed_host, "the other hosts had nothing to save, but this one may have")};
}

}  // namespace railyard::launch
