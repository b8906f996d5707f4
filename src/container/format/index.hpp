#pragma once

#include <functional>
#include <string>
#include <vector>

#include "container/format/object_writer.hpp"
#include "transfer/transfer.hpp"

// The index of a version: a B-tree keyed by path and offset. A file has one row under its path, and
// may have more, under its path, a NUL and an offset, for further extents.
namespace railyard {

/// Identifies a file, and stays the same through renames and rewrites.
struct FileId {
  std::uint64_t sequence = 0;  ///< Of the transfer that made the file.
  std::uint64_t ordinal = 0;

  /// Set in the random `sequence` of an id that an edit gives out. A transfer's is never so high.
  static constexpr std::uint64_t edit_bit = 1ULL << 63;

  [[nodiscard]] bool is_of_edit() const { return sequence >= edit_bit; }

  auto operator<=>(const FileId&) const = default;
  static void fields(auto& self, auto& codec) { codec(self.sequence, self.ordinal); }
};

/// A connection's right to hold back writes to some bytes of a file. fs/write_tokens.cpp has the
/// protocol.
struct WriteToken {
  static constexpr std::uint64_t no_end = ~0ULL;

  std::uint64_t holder = 0;  ///< Random, for each connection.
  std::uint64_t from = 0;
  std::uint64_t to = no_end;
  bool is_recalled = false;     ///< Another connection waits for it.
  std::int64_t timeout_ns = 0;  ///< For how long its holder may leave a recall unanswered.

  /// Whether they are of different connections, and have a byte in common.
  [[nodiscard]] bool conflicts_with(const WriteToken& other) const {
    return holder != other.holder && from < other.to && other.from < to;
  }
  bool operator==(const WriteToken&) const = default;
  static void fields(auto& self, auto& codec) {
    codec(self.holder, self.from, self.to, self.is_recalled, self.timeout_ns);
  }
};

struct IndexEntry {
  Entry entry;  ///< Its path is the row's key.
  FileId id;
  std::uint32_t rank = 0;
  std::vector<Extent> extents;
  std::int64_t changed_ns = 0;  ///< The time of its last edit, or 0.

  /// An edit made or changed it, so it stays in the live tree when a new version comes. Changing
  /// what is in a folder does not mark the folder.
  bool is_marked = false;
  /// Set from its first edit on. Until then it is the time of modification.
  std::optional<std::int64_t> accessed_ns;
  /// If edits have given it hard links: all its paths, in order. Each has the same entry. A path at
  /// which the tree has no entry with this id does not count.
  std::vector<std::string> names;
  std::vector<WriteToken> write_tokens;

  /// `is_marked`, or what stood for it in format 1.
  [[nodiscard]] bool is_edited() const {
    return is_marked || (changed_ns != 0 && (entry.type != FileType::folder || id.is_of_edit()));
  }

  static void fields(auto& self, auto& codec) {
    codec(self.entry.type, self.entry.size, self.entry.attributes, self.entry.link_target, self.id,
          self.rank, self.entry.extended_attributes, self.extents, self.changed_ns, format1::end,
          self.is_marked, self.entry.hard_link, self.entry.special, self.entry.device,
          self.accessed_ns, self.names, self.write_tokens);
  }
};

/// Iterates over the entries of an index in path order, each with all its extents. Throws as
/// validate() does, and ErrorKind::damaged for rows that are out of order.
class IndexCursor {
 public:
  IndexCursor(Store& store, const TreeRef& tree)
      : rows_(store, tree), location_(location_of(store, tree)) {}

  std::optional<IndexEntry> next();

 private:
  TreeCursor rows_;
  std::string location_;
};

/// Looks up entries, checked as IndexCursor checks them. Not thread-safe.
class IndexReader {
 public:
  IndexReader(Store& store, const TreeRef& tree, ShardCache* cache = nullptr)
      : tree_(store, tree, cache), location_(location_of(store, tree)) {}

  /// Without `all_extents`, an entry has only those of its first row.
  std::optional<IndexEntry> find(const std::string& path, bool all_extents = true);
  /// The first entry whose path is not below `from` in byte order.
  std::optional<IndexEntry> first_from(std::string_view from, bool all_extents = true);

  /// Adds to an entry that has only the extents of its first row those of the rows that begin
  /// between two offsets.
  void add_extents_between(IndexEntry& file, std::uint64_t from, std::uint64_t to);

 private:
  TreeReader tree_;
  std::string location_;
};

/// Whether Entry::special may have this value, other than 0.
bool is_special_type(std::uint32_t type);

/// Throws ErrorKind::damaged if the entry is malformed, or has a path or a key that could lead
/// outside the container or the destination. Throws ErrorKind::unsupported for a newer layout.
void validate(const IndexEntry& file, std::string_view location);

/// The extents in a row of an index, whether it is an entry's row or one of further extents.
std::vector<Extent> extents_in(const Row& row, std::string_view location);

/// The extents that record where a segment has been written.
std::vector<Extent> extents_of(const WrittenSegment& written);

void scan_index(Store& store, const TreeRef& tree,
                const std::function<void(const IndexEntry&)>& visit);

std::vector<Row> rows_of(IndexEntry file);

/// The Sink of a save. It lays the data out as the placement says, and builds the index while the
/// receipts are merged: receipts carry rows until there are enough for a leaf, and after that only
/// references to leaves.
class VersionSink final : public Sink {
 public:
  struct Setup {
    PendingVersion transfer;
    std::uint32_t rank = 0;
    std::optional<std::uint32_t> node;  ///< The node's number, in a node-local save.
  };

  VersionSink(Store& store, Setup setup, Runtime& runtime);

  [[nodiscard]] FileSpec file_spec_for(const Segment& segment) const override;
  [[nodiscard]] const Store& final_store(const Store& /*destination*/) const override {
    return holder_;
  }
  [[nodiscard]] bool wants_checksums() const override { return true; }
  [[nodiscard]] WriteMode write_mode_of(const Segment& segment) const override {
    return object_writer_.write_mode_of(segment);
  }
  void write_objects(Writer& writer, std::span<WrittenSegment* const> written_segments,
                     const Sources& sources, const Context& context) override {
    object_writer_.write_objects(writer, written_segments, sources, context);
  }
  [[nodiscard]] bool has_written_objects(const std::vector<Segment>& batch) const override {
    return object_writer_.has_objects(store_, batch);
  }
  std::string summarize(const std::vector<WrittenSegment>& batch) override;
  std::string combine(const std::vector<std::string>& summaries) override;

  [[nodiscard]] std::optional<std::uint32_t> node() const { return setup_.node; }

  /// Writes the rest of the index durably, given the summary of the whole plan. A tiny index is all
  /// in the result.
  TreeRef finish(const std::string& summary);

 private:
  [[nodiscard]] TreeWriter writer() const;

  Store& store_;
  Setup setup_;
  std::string data_folder_;  ///< For shards, and for data that is not laid out as plain files.
  ObjectWriter object_writer_;
  Store& holder_;  ///< The store that holds the plain files.
  Runtime& runtime_;
};

}  // namespace railyard
