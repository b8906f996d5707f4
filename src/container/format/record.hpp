#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "container/format/btree.hpp"
#include "container/format/lock_table.hpp"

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
  bool incremental = false;

  bool operator==(const Placement&) const = default;
  static void fields(auto& self, auto& codec) {
    codec(self.object_class, self.pack, self.targets, format1::end, self.incremental);
  }
};

using Properties = std::map<std::string, std::string, std::less<>>;

/// The version that an incremental transfer shares blocks with. While the transfer is open, all of
/// that version's data is kept, even if the version is removed.
struct Parent {
  std::string id;
  std::uint64_t sequence = 0;
  TreeRef tree;
  std::string dataset_name;
  std::vector<std::string> mostly_dead;  ///< As in VersionRecord.

  static void fields(auto& self, auto& codec) {
    codec(self.id, self.sequence, self.tree, self.dataset_name, self.mostly_dead);
  }
};

/// The version of another container that a replica is a copy of.
struct Original {
  std::string container;
  std::string id;
  std::uint64_t sequence = 0;

  static void fields(auto& self, auto& codec) { codec(self.container, self.id, self.sequence); }
};

/// A version from the start of its transfer on: the sequence and the folder reserved for it, and
/// the digests by which a rerun finds it.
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
  Properties attributes;
  std::optional<Parent> parent;  ///< Until it is committed.
  std::string made_from;  ///< For a snapshot or a rollback, the name of the version that it shows.
  std::optional<Original> original;

  static void fields(auto& self, auto& codec) {
    codec(self.id, self.sequence, self.name, self.kind, self.folder, self.origin, self.plan,
          self.node, self.crew, self.nodes, self.files, self.bytes, self.begun_ns, self.placement,
          self.dataset, format1::end, self.attributes, self.parent, self.made_from, self.original);
  }
};

/// Whether a tree has entries that edits made or changed.
enum class Edits : std::uint8_t {
  none,
  marked,
  partly_marked  ///< Format 1 did not mark what was in a renamed folder.
};

struct VersionRecord {
  PendingVersion transfer;
  TreeRef tree;
  ShardRef node_trees;  ///< In a node-local save, leads to the index of each node's files.
  std::int64_t committed_ns = 0;
  /// The id of the transfer that wrote the tree, later edits apart. All that it wrote is kept for
  /// this version. It is the version's own id, except in a snapshot, a rollback or an edited tree.
  /// Empty if edits wrote the whole tree.
  std::string base;
  bool leaves_files = false;  ///< Dropped: its plain files are not to be deleted.

  Edits edits = Edits::none;
  /// The folders of other transfers that may hold some of its objects, in order. Of those, only
  /// what the tree refers to is kept.
  std::vector<std::string> shares;
  /// Those of `shares` whose plain files and packs it needs less than half of.
  std::vector<std::string> mostly_dead;
  std::uint64_t shared_bytes = 0;  ///< How many of its bytes an incremental save did not store.
  /// Once it is removed, and all that no other tree needs is freed: the size of the rest.
  std::optional<std::uint64_t> held_bytes;

  /// False for a cancelled transfer.
  [[nodiscard]] bool is_committed() const { return committed_ns != 0 || !tree.empty(); }
  [[nodiscard]] bool owns_data() const { return base == transfer.id; }

  /// The size of the data that its own transfer stored, and that has not been freed.
  [[nodiscard]] std::uint64_t own_bytes() const {
    return owns_data() ? held_bytes.value_or(transfer.bytes - shared_bytes) : 0;
  }

  static void fields(auto& self, auto& codec) {
    codec(self.transfer, self.tree, self.node_trees, self.committed_ns, self.base,
          self.leaves_files, format1::end, self.edits, self.shares, self.mostly_dead,
          self.shared_bytes, self.held_bytes);
  }
};

/// Whether this is the newest tree after edits, which is in the record but not in the catalogue.
inline bool is_edited_head(const VersionRecord& version) {
  return version.transfer.name.ends_with(edited_suffix);
}

/// One attempt to append a record.
struct AppendId {
  std::uint64_t number = 0;
  std::uint64_t token = 0;  ///< Random.

  bool operator==(const AppendId&) const = default;
  static void fields(auto& self, auto& codec) { codec(self.number, self.token); }
};

/// An object that is deleted before any record from `number` on is. log.cpp says what it proves.
struct Anchor {
  std::uint64_t number = 0;  ///< 0 for none.
  std::string id;

  bool operator==(const Anchor&) const = default;
  static void fields(auto& self, auto& codec) { codec(self.number, self.id); }
};

/// The record with which a collection began, its time, and the live tree then.
struct Mark {
  std::uint64_t number = 0;
  std::int64_t time_ns = 0;
  ShardRef tree;

  static void fields(auto& self, auto& codec) { codec(self.number, self.time_ns, self.tree); }
};

/// What the collector knows of the objects that edits have written. gc/collector.cpp uses it.
struct EditLedger {
  std::uint64_t floor =
      0;           ///< No commit may add an object whose epoch is below this, unless spared.
  Mark last;       ///< Of the last collection.
  Mark last_full;  ///< Of the last that freed large objects too.
  std::uint64_t swept = 0;  ///< What records before this one have left is all freed.
  /// Stored bytes: all that edits have ever committed, and those that have been freed since.
  std::uint64_t written_bytes = 0;
  std::uint64_t freed_bytes = 0;
  std::uint64_t live_objects = 0;     ///< At the last collection.
  std::uint64_t garbage_objects = 0;  ///< An estimate of how many have been left since then.
  std::uint64_t last_garbage = 0;     ///< The last record that left any.
  /// Epochs below the floor that a commit may still add, as pins have named them all along. Sorted.
  std::vector<std::uint64_t> spared;

  /// Whether a commit may add an object of this epoch. Once false, it stays so.
  [[nodiscard]] bool admits(std::uint64_t epoch) const {
    return epoch >= floor || std::ranges::binary_search(spared, epoch);
  }
  [[nodiscard]] bool has_garbage() const { return last_garbage > 0 && last_garbage >= swept; }
  [[nodiscard]] std::uint64_t stored_bytes() const {
    return written_bytes - std::min(written_bytes, freed_bytes);
  }

  static void fields(auto& self, auto& codec) {
    codec(self.floor, self.last, self.last_full, self.swept, self.written_bytes, self.freed_bytes,
          self.live_objects, self.garbage_objects, self.last_garbage, self.spared);
  }
};

/// The whole state of a container after one change.
struct Record {
  std::uint64_t number = 0;
  std::string container;
  Properties properties;
  std::int64_t time_ns = 0;
  std::vector<std::string> operations;  ///< What changed, for people to read.
  std::uint64_t last_sequence = 0;
  std::optional<VersionRecord> newest;  ///< The live tree.
  TreeRef catalogue;
  std::vector<PendingVersion> transfers;  ///< The unfinished ones.
  EditLedger edits;
  /// Damage has been found, so no version up to this sequence may lend its blocks to another.
  std::uint64_t unshareable_through = 0;

  /// The last append of each recent writer, oldest first, and ending with this record's own.
  std::vector<AppendId> appends;
  std::uint64_t forgotten_through = 0;  ///< The last number that `appends` has had no room for.
  std::uint64_t permanent_through = 0;  ///< Records up to this one are never trimmed.
  Anchor anchor;                        ///< Vouches for this record.
  Anchor next_anchor;                   ///< Will vouch for the next.

  LockTable locks;

  /// The features that a build must know to read the container, and those to write to it.
  std::vector<std::string> read_features;
  std::vector<std::string> write_features;

  // The features come first, so that a build can always decode them.
  static void fields(auto& self, auto& codec) {
    codec(self.read_features, self.write_features, self.number, self.container, self.properties,
          self.time_ns, self.operations, self.last_sequence, self.newest, self.catalogue,
          self.transfers, self.edits, self.unshareable_through, self.appends,
          self.forgotten_through, self.permanent_through, self.anchor, self.next_anchor,
          self.locks);
  }
};

/// Notes in the ledger that the change to `next` may leave so many objects that no tree needs.
void add_garbage(Record& next, std::uint64_t objects);

/// Throws ErrorKind::unsupported if writing a successor of this record needs a newer build.
void require_writable(const Record& record, std::string_view location);

/// The value of the property `name`, if it is set and is a number.
std::optional<std::uint64_t> number_in(const Record& record, std::string_view name);

std::string format_record(const Record& record);

/// Parses a record of any format. Throws ErrorKind::damaged, or ErrorKind::unsupported for a newer
/// format or feature. `location` is for messages.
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
