#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command.hpp"
#include "hosts.hpp"
#include "launch/supervisor.hpp"

namespace railyard::cli {

/// What `railyard run` is to do: its flags, and what the scheduler and SCR's parameters add.
struct RunRequest {
  RunRequest(const Arguments& arguments, const Settings& settings);

  [[nodiscard]] Hosts on(std::vector<std::string> hosts) const {
    return {job.launcher, std::move(hosts)};
  }

  launch::JobSpec job;
  launch::SupervisorOptions options;
  std::string container;
  std::vector<std::string> caches;
  std::optional<Instant> end;
  std::chrono::seconds margin{};
};

}  // namespace railyard::cli
