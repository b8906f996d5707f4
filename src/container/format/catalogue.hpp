#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "container/format/record.hpp"

namespace railyard {

/// A container's versions, and what it must remember of the past, as of one record. Changes are
/// not seen by its own look-ups.
class Catalogue {
 public:
  Catalogue(Store& store, const Record& record)
      : store_(store), tree_(store, record.catalogue), newest_(record.newest) {}

  std::optional<VersionRecord> by_name(std::string_view name);
  std::optional<VersionRecord> by_sequence(std::uint64_t sequence);
  /// Oldest first.
  std::vector<VersionRecord> versions();
  /// Those, and the newest tree if it has been edited: all that need their data.
  std::vector<VersionRecord> in_use();
  /// The version that a transfer became, even if it has been removed since.
  std::optional<VersionRecord> outcome_of(const Reservation& transfer);
  /// Removed or replaced versions, and cancelled transfers, which have no tree. Their data is still
  /// to be freed.
  std::vector<VersionRecord> retired();
  /// Whether such a version has ever been removed. Reads much of the catalogue.
  bool has_removed(const std::function<bool(const Reservation&)>& is_wanted);
  /// Whether a job's dataset has ever been committed.
  bool has_dataset(std::string_view origin);
  /// How many folders have been named after this stem.
  std::uint64_t folders_used(std::string_view stem);

  void add(const VersionRecord& version);
  /// Condemns its data. The name is free unless add() gives it to another.
  void retire(const VersionRecord& version);
  /// For one that is retired, once its data has been freed.
  void bury(const VersionRecord& version);
  void set_folders_used(std::string_view stem, std::uint64_t count);

  /// Writes the changed shards durably, and makes the record refer to them.
  void write(Record& next, Runtime& runtime);

 private:
  std::vector<VersionRecord> versions_under(std::string_view prefix);
  std::optional<VersionRecord> version_at(const std::string& key);
  [[nodiscard]] VersionRecord parse(std::string_view value) const;

  Store& store_;
  TreeReader tree_;
  std::optional<VersionRecord> newest_;
  TreeWriter::Changes changes_;
};

}  // namespace railyard
