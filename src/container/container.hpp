#pragma once

#include <optional>
#include <string>
#include <vector>

#include "container/log.hpp"

namespace railyard {

class Catalogue;

/// A tree of files with a history, at the root of a store. Each change is one record, and is
/// replayed on the newest state if another writer gets in first. Not thread-safe.
class Container {
 public:
  /// What a transfer wants to save. An empty name asks for one to be chosen.
  struct Intent {
    Reservation transfer;
    bool replace = false;
    bool anew = false;  ///< Even if a version was saved from the very same source.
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
  void open_or_create() { log_.create(); }

  [[nodiscard]] Store& store() const { return store_; }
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

  /// Finds the transfer again, or gives it a sequence and a folder that were never used.
  Grant reserve(const Intent& intent);
  /// Throws ErrorKind::conflict if the name has been taken or the transfer cancelled since.
  VersionRecord commit(VersionRecord version, bool replace);
  /// Ends the transfer for good. If a commit has ended it first, returns that version.
  std::optional<VersionRecord> cancel(const Reservation& transfer);
  /// The version that the transfer has become by now, if any.
  std::optional<VersionRecord> outcome_of(const Reservation& transfer);

  /// Spares readers a listing of the log.
  void leave_hint() { log_.leave_hint(); }

  /// Deletes what a cancelled transfer wrote.
  void discard(const Reservation& transfer);

 private:
  std::optional<VersionRecord> committed_in(const Record& record, const Reservation& transfer);
  std::string unused_folder(Catalogue& catalogue, const std::string& name);
  [[noreturn]] void fail_taken(std::string_view name) const;

  Store& store_;
  const Context& context_;
  Log log_;
};

/// Throws unless a version may have this name.
void check_version_name(std::string_view name);

}  // namespace railyard
