#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "net/path_set.hpp"
#include "railyard/network.hpp"

// Detects replies that arrive on another NIC than the path's rail. If a socket is bound only to an
// address, such replies cost speed, and show in the kernel's counters. If it is bound to the device
// too, the kernel drops them, and the path looks silent.
namespace railyard {

/// Bytes that each interface has received, by the kernel's count.
using Received = std::map<std::string, std::uint64_t>;
Received read_received();

/// The interface that took a download of `bytes` in place of the rail, if one did.
std::optional<std::string> wrong_receiver(const std::string& rail, std::uint64_t bytes,
                                          const Received& before, const Received& after);

/// Whether the endpoint accepts a connection from the path's address, by way of any NIC, but none
/// by way of the rail.
bool answers_only_elsewhere(const PathSet& path_set, const Path& path, Duration timeout);

Finding wrong_nic_finding(const PathSet& path_set, const Path& path, const std::string& receiver);

}  // namespace railyard
