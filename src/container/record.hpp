#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "container/shard_tree.hpp"

namespace railyard {

/// A transfer's claim to a sequence and a folder, and what finds it again.
struct Reservation {
  std::string id;
  std::uint64_t sequence = 0;
  std::string name;
  std::string kind;
  std::string folder;       ///< Ends in '/'.
  std::string origin;       ///< A digest of the source's location and the name that was asked for.
  std::string plan;         ///< The plan's digest.
  std::string node;         ///< Of a lone saver; empty for a crew.
  std::string crew;         ///< Names the folder where a crew for it meets.
  std::uint32_t nodes = 0;  ///< Of a node-local save; otherwise 0.
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::int64_t begun_ns = 0;

  static void fields(auto& self, auto& codec) {
    codec(self.id, self.sequence, self.name, self.kind, self.folder, self.origin, self.plan,
          self.node, self.crew, self.nodes, self.files, self.bytes, self.begun_ns);
  }
};

struct VersionRecord {
  Reservation transfer;
  ShardRef tree;
  ShardRef node_trees;  ///< Of a node-local save.
  std::int64_t committed_ns = 0;

  static void fields(auto& self, auto& codec) {
    codec(self.transfer, self.tree, self.node_trees, self.committed_ns);
  }
};

/// The whole state of a container after one change.
struct Record {
  std::uint64_t number = 0;
  std::string container;
  std::map<std::string, std::string> properties;
  std::string writer;  ///< A token, by which a writer knows its own record.
  std::int64_t time_ns = 0;
  std::vector<std::string> operations;  ///< What changed, for people to read.
  std::uint64_t last_sequence = 0;
  std::optional<VersionRecord> newest;
  ShardRef catalogue;
  std::vector<Reservation> transfers;  ///< The unfinished ones.
};

std::string format_record(const Record& record);

/// Throws ErrorKind::damaged, or ErrorKind::unsupported for a newer format.
Record parse_record(std::string_view text, std::string_view location);

/// Whether its id and its folder are such that they cannot lead outside the transfer's own.
bool is_sound(const Reservation& transfer);

}  // namespace railyard
