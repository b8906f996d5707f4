#pragma once

#include <optional>
#include <string>
#include <vector>

#include "container/format/log.hpp"

namespace railyard {

class Catalogue;

/// Set while the container is being destroyed.
inline constexpr std::string_view destroyed_property = "destroyed";

/// A tree of files with a history, at the root of a store. Each change is one record, and is
/// replayed on the newest state if another writer gets in first. Not thread-safe.
class Container {
 public:
  /// What a transfer wants to save. An empty name asks for one to be chosen.
  struct Intent {
    Reservation transfer;
    bool replace = false;
    bool anew = false;         ///< Even if a version was saved from the very same source.
    std::string object_class;  ///< If empty, the container's.
    bool pack = false;         ///< Even if the container does not.
    /// The id of a damaged version of this source. The transfer takes its name and its sequence.
    std::string mends;
  };

  struct Grant {
    Reservation transfer;
    bool resumed = false;
    /// Set if this very transfer has been committed before.
    std::optional<VersionRecord> committed;
    /// Transfers of an earlier state of the source, which are now cancelled.
    std::vector<Reservation> superseded;
  };

  Container(Store& store, const Context& context)
      : store_(store), context_(context), log_(store, context) {}

  /// Reads the newest state. False only if there provably is no container.
  bool open() { return log_.refresh(); }
  /// Says whether it was made.
  bool open_or_create(Properties properties = {});

  [[nodiscard]] Store& store() const { return store_; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const Record& state() const { return log_.newest(); }
  /// Empty if it is not set.
  [[nodiscard]] std::string property(std::string_view name) const;

  /// Either may be called again, on a newer state. A change names what it did in `operations`.
  void consult(const std::function<void(const Record&, Catalogue&)>& read) const;
  void change(const std::function<void(Record& next, Catalogue&)>& change);
  /// Before anything rests on a record that another process wrote.
  void confirm() { log_.confirm(); }

  /// With no name, the newest.
  [[nodiscard]] std::optional<VersionRecord> find(std::string_view name) const;
  /// Oldest first.
  [[nodiscard]] std::vector<VersionRecord> versions() const;

  /// The unfinished transfers, and those that were cancelled.
  [[nodiscard]] const std::vector<Reservation>& transfers() const {
    return log_.newest().transfers;
  }
  [[nodiscard]] std::vector<Reservation> cancelled() const;
  [[nodiscard]] bool is_open(const Reservation& transfer) const;
  /// What the workers of a cancelled transfer end with.
  [[nodiscard]] Error cancellation_of(const Reservation& transfer) const;

  /// Where a transfer that began now would put its data. An empty class is the container's.
  [[nodiscard]] Placement placement(std::string_view object_class = {}, bool pack = false) const;

  /// Finds the transfer again, or gives it a sequence and a folder that were never used.
  Grant reserve(const Intent& intent);
  /// A sequence above `least` for a dataset that is begun, and may be reserved later or never.
  std::uint64_t take_sequence(std::string_view name, std::uint64_t least);
  /// Finds a dataset's transfer again, or makes one with the sequence that it has, if any. Nothing
  /// if the dataset has been committed, or a later one has its name.
  std::optional<Grant> reserve_dataset(const Reservation& wanted);
  /// Throws ErrorKind::conflict if the name has been taken or the transfer cancelled since, and
  /// StartOver if some of its data has gone from the store.
  VersionRecord commit(VersionRecord version, bool replace);
  /// Whether a commit through this object has taken the name of a version, whose data can now go.
  [[nodiscard]] bool has_replaced() const { return has_replaced_; }
  /// Ends the transfer for good. If a commit has ended it first, returns that version.
  std::optional<VersionRecord> cancel(const Reservation& transfer);
  /// The version that the transfer has become by now, if any.
  std::optional<VersionRecord> outcome_of(const Reservation& transfer);

  [[noreturn]] void fail_taken(std::string_view name) const;
  /// Like find(), but throws ErrorKind::not_found.
  [[nodiscard]] VersionRecord require(std::string_view name) const;

  /// Spares readers a listing of the log.
  void leave_hint() { log_.leave_hint(); }

  /// Deletes what a cancelled transfer wrote.
  void discard(const Reservation& transfer);

 private:
  [[nodiscard]] std::string class_for(std::string_view asked) const;
  [[nodiscard]] bool packs(bool asked) const;
  void admit(Reservation& transfer, Record& next, Catalogue& catalogue);
  std::string unused_folder(Catalogue& catalogue, const Reservation& transfer);

  Store& store_;
  const Context& context_;
  mutable Log log_;
  bool has_replaced_ = false;
};

/// The store in which a transfer's folder of plain files lies.
Store& holder_of_files(Store& store, const Reservation& transfer);

/// By when they began: for datasets of one run by their numbers, and otherwise by sequence.
bool is_later(const Reservation& transfer, const Reservation& other);
bool is_newer(const VersionRecord& version, const VersionRecord& other);

bool is_version_name(std::string_view name);
/// Throws unless a version may have this name.
void check_version_name(std::string_view name);

}  // namespace railyard
