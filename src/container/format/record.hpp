#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "container/format/btree.hpp"

namespace railyard {

inline constexpr std::string_view checkpoint_kind = "checkpoint";
inline constexpr std::string_view output_kind = "output";
inline constexpr std::string_view snapshot_kind = "snapshot";
inline constexpr std::string_view edit_kind = "edit";
/// Ends the name of the newest tree once it has been edited. No version's name has a slash.
inline constexpr std::string_view edited_suffix = "/edited";

/// Identifies the job's dataset that a version was made from. Empty for all other versions.
struct DatasetTag {
  std::string name;  ///< As the application gave it, escaped as a version's name is.
  std::uint64_t number = 0;
  std::uint64_t checkpoint_number = 0;  ///< Counts the job's checkpoints; 0 if only an output.
  std::uint32_t ranks = 0;

  static void fields(auto& self, auto& codec) {
    codec(self.name, self.number, self.checkpoint_number, self.ranks);
  }
};

/// How a transfer lays out its data: fixed when it is reserved, so that all its workers agree.
struct Placement {
  std::string object_class = "S1";
  bool pack = false;
  std::vector<std::uint32_t> targets{0};

  bool operator==(const Placement&) const = default;
  static void fields(auto& self, auto& codec) { codec(self.object_class, self.pack, self.targets); }
};

/// A version from the start of its transfer on: the sequence and the folder reserved for it, and
/// the digests by which a rerun finds it. The names of the fields are keys in the stored JSON.
struct PendingVersion {
  std::string id;
  std::uint64_t sequence = 0;
  std::string name;
  std::string kind;
  std::string folder;       ///< Ends in '/'.
  std::string origin;       ///< Idempotency key: digest of source location and version name.
  std::string plan;         ///< The plan's digest.
  std::string node;         ///< The host of a lone saver; empty for a crew.
  std::string crew;         ///< Names the rendezvous folder of its crew.
  std::uint32_t nodes = 0;  ///< The number of nodes, if node-local; otherwise 0.
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::int64_t begun_ns = 0;
  Placement placement;
  DatasetTag dataset;

  static void fields(auto& self, auto& codec) {
    codec(self.id, self.sequence, self.name, self.kind, self.folder, self.origin, self.plan,
          self.node, self.crew, self.nodes, self.files, self.bytes, self.begun_ns, self.placement,
          self.dataset);
  }
};

struct VersionRecord {
  PendingVersion transfer;
  ShardRef tree;
  ShardRef node_trees;  ///< In a node-local save, leads to the index of each node's files.
  std::int64_t committed_ns = 0;
  /// The id of the transfer that wrote the tree and its data, later edits apart. It is the
  /// version's own, except in a snapshot, a rollback or an edited tree. Empty if edits wrote
  /// everything.
  std::string base;
  bool leaves_files = false;  ///< Dropped: its plain files are not to be deleted.

  static void fields(auto& self, auto& codec) {
    codec(self.transfer, self.tree, self.node_trees, self.committed_ns, self.base,
          self.leaves_files);
  }
};

/// Whether this is the newest tree after edits, which is in the record but not in the catalogue.
inline bool is_edited_head(const VersionRecord& version) {
  return version.transfer.name.ends_with(edited_suffix);
}

using Properties = std::map<std::string, std::string, std::less<>>;

/// The whole state of a container after one change.
struct Record {
  std::uint64_t number = 0;
  std::string container;
  Properties properties;
  std::string writer;  ///< A token, by which a writer knows its own record.
  std::int64_t time_ns = 0;
  std::vector<std::string> operations;  ///< What changed, for people to read.
  std::uint64_t last_sequence = 0;
  std::optional<VersionRecord> newest;
  ShardRef catalogue;
  std::vector<PendingVersion> transfers;  ///< The unfinished ones.
};

/// The value of the property `name`, if it is set and is a number.
std::optional<std::uint64_t> number_in(const Record& record, std::string_view name);

std::string format_record(const Record& record);

/// Parses what format_record() made. Throws ErrorKind::damaged, or ErrorKind::unsupported for a
/// newer format. `location` is for messages.
Record parse_record(std::string_view text, std::string_view location);

/// Reads a record of the log; nothing if it is provably absent. Throws as parse_record() does.
std::optional<Record> read_record(Store& store, std::uint64_t number);

/// Whether a job can restart from this version.
inline bool is_restartable(const PendingVersion& transfer) {
  if (transfer.kind == snapshot_kind) return false;
  return transfer.dataset.ranks > 0 ? transfer.dataset.checkpoint_number > 0
                                    : transfer.kind == checkpoint_kind;
}

/// Whether the id, the folder and the crew of a stored transfer cannot lead outside its own
/// folders.
bool is_valid_transfer(const PendingVersion& transfer);

}  // namespace railyard
