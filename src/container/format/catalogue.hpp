#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "container/format/record.hpp"

namespace railyard {

/// A container's versions, deleted versions and used names, as of one record. Changes are buffered
/// until write(), and this object's look-ups do not see them. Not thread-safe.
class Catalogue {
 public:
  Catalogue(Store& store, const Record& record, ShardCache* cache = nullptr)
      : store_(store), tree_(store, record.catalogue, cache), newest_(record.newest) {}

  /// The version that the live tree is, or rests on.
  std::optional<VersionRecord> newest_version();

  std::optional<VersionRecord> by_name(std::string_view name);
  std::optional<VersionRecord> by_sequence(std::uint64_t sequence);
  /// The versions that exist, oldest first.
  std::vector<VersionRecord> versions();
  /// All that need their data: versions(), and the newest tree if it has been edited.
  std::vector<VersionRecord> in_use();
  /// The version that a transfer became, even if it has been removed since.
  std::optional<VersionRecord> outcome_of(const PendingVersion& transfer);
  /// What still has data to be freed: removed or replaced versions, and cancelled transfers. A
  /// cancelled transfer has no tree.
  std::vector<VersionRecord> marked_deleted();
  /// All versions that have ever been removed. Reads much of the catalogue.
  std::vector<PendingVersion> removed();
  /// Whether a job's dataset has ever been committed.
  bool has_dataset(std::string_view origin);
  /// How many folders have been named after this stem.
  std::uint64_t folders_used(std::string_view stem);

  void add(const VersionRecord& version);
  /// Gives a version another name, which must be free. Its old name becomes free.
  void rename(VersionRecord& version, std::string name);
  /// Deletes a version or a cancelled transfer, so that its data may be freed. A version's name
  /// becomes free, unless add() gives it to another.
  void mark_deleted(const VersionRecord& version);
  /// Records that the data of an entry of marked_deleted() has been freed.
  void mark_freed(const VersionRecord& version);
  /// Records that only `held_bytes` of an entry of marked_deleted() are left. Returns false if that
  /// is no news.
  bool mark_partly_freed(const PendingVersion& transfer, std::uint64_t held_bytes);

  void set_folders_used(std::string_view stem, std::uint64_t count);

  /// Puts the changes in the record. If they do not fit there, writes shards durably.
  void write(Record& next, Runtime& runtime);

 private:
  std::vector<VersionRecord> versions_under(std::string_view prefix);
  std::optional<VersionRecord> version_at(const std::string& key);
  [[nodiscard]] VersionRecord parse(std::string_view value) const;

  Store& store_;
  TreeReader tree_;
  std::optional<VersionRecord> newest_;
  TreeChanges changes_;
};

}  // namespace railyard
