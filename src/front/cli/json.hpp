#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launch/report.hpp"
#include "railyard/client.hpp"
#include "railyard/pools.hpp"

// The documents of --json, as docs/commands.md describes them. Each is ASCII and ends in a newline.
namespace railyard::cli {

std::string to_json(const Summary& summary);
std::string to_json(const std::vector<Version>& versions);
std::string to_json(const std::vector<TransferInfo>& transfers);
std::string to_json(const TransferInfo& one);
std::string to_json(const Verification& verification);
std::string to_json(const Version& one);
std::string to_json(const Removal& removal);
std::string to_json(const AttributeMap& all);
std::string to_json(const ContainerInfo& info);
std::string to_json(const std::vector<ContainerInfo>& containers);
std::string to_json(const PoolInfo& pool);
std::string destroyed_pool_to_json(const std::vector<ContainerInfo>& containers);
std::string to_json(const NetworkView& view);
std::string to_json(const NetworkCheck& check);
std::string to_json(const Halt& halt);
/// If `hosts` is empty, returns the document of a single worker.
std::string to_json(const Scavenging& scavenging, const std::vector<launch::HostReport>& hosts);

/// Parses the document of a single scavenge worker. Returns nothing for any other text.
std::optional<Scavenging> scavenging_from_json(const std::string& document);

/// Produces a JSON array of files one entry at a time, so that a listing takes constant memory.
class JsonListing {
 public:
  std::string add(const FileInfo& file);
  [[nodiscard]] std::string finish() const;

 private:
  bool empty_ = true;
};

}  // namespace railyard::cli
