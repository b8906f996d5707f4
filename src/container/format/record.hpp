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

/// What a job said of a version that it wrote. Empty for others.
struct DatasetTag {
  std::string name;  ///< As the application gave it, escaped as a version's name is.
  std::uint64_t number = 0;
  std::uint64_t checkpoint_number = 0;  ///< Counts the job's checkpoints; 0 for a mere output.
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
  Placement placement;
  DatasetTag dataset;

  static void fields(auto& self, auto& codec) {
    codec(self.id, self.sequence, self.name, self.kind, self.folder, self.origin, self.plan,
          self.node, self.crew, self.nodes, self.files, self.bytes, self.begun_ns, self.placement,
          self.dataset);
  }
};

struct VersionRecord {
  Reservation transfer;
  ShardRef tree;
  ShardRef node_trees;  ///< Of a node-local save.
  std::int64_t committed_ns = 0;
  /// The transfer that wrote the tree and its data, but for edits since: the version's own, or for
  /// a snapshot, a rollback or an edit another. Empty if all is edits.
  std::string base;
  bool leaves_files = false;  ///< It was dropped: its plain files are the user's now.

  static void fields(auto& self, auto& codec) {
    codec(self.transfer, self.tree, self.node_trees, self.committed_ns, self.base,
          self.leaves_files);
  }
};

/// The newest tree, if it has been edited, is in the record only, and not in the catalogue.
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
  std::vector<Reservation> transfers;  ///< The unfinished ones.
};

/// The property of that name, if it is a number.
std::optional<std::uint64_t> number_in(const Record& record, std::string_view name);

std::string format_record(const Record& record);

/// Throws ErrorKind::damaged, or ErrorKind::unsupported for a newer format.
Record parse_record(std::string_view text, std::string_view location);

/// Likewise. Nothing if it is provably absent.
std::optional<Record> read_record(Store& store, std::uint64_t number);

/// Whether its id and its folder are such that they cannot lead outside the transfer's own.
bool is_sound(const Reservation& transfer);

}  // namespace railyard
