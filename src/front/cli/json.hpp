#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launch/scavenge_outcome.hpp"
#include "railyard/client.hpp"
#include "railyard/pools.hpp"

// The documents of --json, as docs/reference/commands.md describes them. Each is ASCII and ends in
// a newline.
namespace railyard::cli {

std::string to_json(const Summary& summary);
std::string to_json(const IncompleteCopy::Report& report);
std::string to_json(const std::vector<Version>& versions);
std::string to_json(const std::vector<TransferInfo>& transfers);
std::string to_json(const TransferInfo& one);
std::string to_json(const Verification& verification);
std::string to_json(const Version& one);
std::string to_json(const Removal& removal);
std::string to_json(const Replication& replication);
std::string to_json(const AttributeMap& all);
std::string to_json(const ContainerInfo& info);
std::string to_json(const std::vector<ContainerInfo>& containers);
std::string to_json(const PoolInfo& pool);
std::string destroyed_pool_to_json(const std::vector<ContainerInfo>& containers);
std::string to_json(const NetworkView& view);
std::string to_json(const NetworkCheck& check);
std::string to_json(const Halt& halt);
/// If `hosts` is empty, returns the document of a single worker.
std::string to_json(const Scavenging& scavenging, const std::vector<launch::ScavengedHost>& hosts);

/// A single scavenge worker's document with the rebuilt ranks as numbers, for the process that
/// started the worker.
std::string worker_to_json(const Scavenging& scavenging);
/// Parses what worker_to_json() returned. Returns nothing for any other text.
std::optional<Scavenging> worker_from_json(const std::string& document);

/// One element of an array of files, with no newline.
std::string json_element(const FileInfo& file);
std::string json_element(const CopyChange& change);
std::string json_element(const Difference& difference);

}  // namespace railyard::cli
