#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "container/format/log.hpp"

namespace railyard {

class Catalogue;

/// This property is set while the container is being destroyed.
inline constexpr std::string_view destroyed_property = "destroyed";

/// A tree of files with a history, at the root of a store. Each change appends one record to the
/// log, and is applied again to the newest state if another writer appends first. The store and the
/// context must outlive the container. Not thread-safe.
class Container {
 public:
  /// How a transfer wants its data laid out, beyond the container's defaults.
  struct LayoutRequest {
    std::string object_class;  ///< If empty, the container's.
    bool pack = false;
    bool incremental = false;
  };

  /// What a transfer wants to save. An empty name asks for one to be chosen.
  struct BeginRequest {
    PendingVersion transfer;
    bool replace = false;
    bool force_new = false;  ///< Even if a version has the same source and plan.
    LayoutRequest layout;
    /// The id of a damaged version of this source, if the transfer is to repair one. The transfer
    /// then takes that version's name and sequence.
    std::string repair_of;
  };

  struct BeginResult {
    PendingVersion transfer;
    bool resumed = false;
    /// Set if this very transfer has been committed before.
    std::optional<VersionRecord> committed;
    /// Transfers of an earlier state of the source, which are now cancelled.
    std::vector<PendingVersion> superseded;
  };

  Container(Store& store, const Context& context)
      : store_(&store), context_(&context), log_(store, context) {}

  /// Reads the newest state. False only if there provably is no container.
  bool open() { return log_.refresh(); }
  /// Whether open() or a change has found that the container which was opened has gone.
  [[nodiscard]] bool is_gone() const { return log_.is_gone(); }

  /// Opens the container, or creates it with `properties`. Returns true if this call created it.
  bool open_or_create(Properties properties = {});

  [[nodiscard]] Store& store() const { return *store_; }
  [[nodiscard]] const Context& context() const { return *context_; }
  [[nodiscard]] Log& log() { return log_; }
  /// Shared with all copies of this object.
  [[nodiscard]] ShardCache& shards() const { return *shards_; }
  [[nodiscard]] const Record& state() const { return log_.newest(); }
  /// The value of a property in state(), or "" if it is not set.
  [[nodiscard]] std::string property(std::string_view name) const;

  /// Calls `read` with the newest known record and its catalogue. If garbage collection has removed
  /// a shard meanwhile, `read` is called again on a newer record.
  void read_txn(const std::function<void(const Record&, Catalogue&)>& read) const;
  /// Applies `change` to a copy of the newest record, and appends the result durably. `change` must
  /// name what it did in `operations`, or nothing is appended. It is called again each time another
  /// writer appends first. Throws as Log::append() does.
  void write_txn(const std::function<void(Record& next, Catalogue&)>& change);
  /// Makes the newest record durable. Call it before relying on a record of another process.
  void sync_head() { log_.sync_head(); }

  /// The version with this name or, if `name` is empty, the newest.
  [[nodiscard]] std::optional<VersionRecord> find(std::string_view name) const;
  /// The version that the live tree is, or rests on.
  [[nodiscard]] std::optional<VersionRecord> newest_version() const;

  /// The versions in the catalogue, oldest first.
  [[nodiscard]] std::vector<VersionRecord> versions() const;

  /// The unfinished transfers.
  [[nodiscard]] const std::vector<PendingVersion>& transfers() const {
    return log_.newest().transfers;
  }
  /// The cancelled transfers whose data has not been freed yet.
  [[nodiscard]] std::vector<PendingVersion> cancelled() const;
  [[nodiscard]] bool is_open(const PendingVersion& transfer) const;
  /// The error with which the workers of a cancelled transfer fail.
  [[nodiscard]] Error cancellation_of(const PendingVersion& transfer) const;

  /// Where a transfer that began now would put its data.
  [[nodiscard]] Placement placement(const LayoutRequest& request) const;
  [[nodiscard]] Placement placement() const { return placement({}); }

  /// Begins a transfer, with a sequence and a folder that were never used. If the same source and
  /// plan have an unfinished transfer or a version already, returns that one instead.
  BeginResult reserve(const BeginRequest& request);
  /// Allocates a sequence above `after_sequence` for a dataset that a job begins. The dataset may
  /// be reserved later, or never.
  std::uint64_t allocate_sequence(std::string_view name, std::uint64_t after_sequence);
  /// Resumes a dataset's unfinished transfer, or begins one, with the dataset's own sequence if
  /// that is still usable. Returns nothing if the dataset has been committed, or a later one has
  /// its name. Of the placement that is wanted, only `incremental` counts.
  std::optional<BeginResult> reserve_dataset(const PendingVersion& wanted);
  /// Makes the transfer a version, durably. Throws ErrorKind::conflict if its name has been taken
  /// or it has been cancelled, and TransferStateLost if some of its data has gone from the store.
  VersionRecord commit(VersionRecord version, bool replace);
  /// Whether a commit through this object has replaced a version, whose data can now be freed.
  [[nodiscard]] bool has_replaced() const { return has_replaced_; }
  /// Ends the transfer for good. If a commit has ended it first, returns that version.
  std::optional<VersionRecord> cancel(const PendingVersion& transfer);
  /// The version that the transfer has become by now, if any.
  std::optional<VersionRecord> outcome_of(const PendingVersion& transfer);

  [[noreturn]] void fail_name_taken(std::string_view name) const;
  [[noreturn]] void fail_no_version(std::string_view name) const;
  /// Like find(), but throws ErrorKind::not_found.
  [[nodiscard]] VersionRecord require(std::string_view name) const;

  /// Call on finding damage. No version that exists or has begun will lend its blocks to another,
  /// and an open transfer that has borrowed any has to start over.
  void forbid_sharing();
  /// The same for a reader, which may lack the right to write.
  void report_damage();
  /// Whether damage has been found since the version began, so that only a read shows it whole.
  [[nodiscard]] bool is_suspect(const VersionRecord& version) const {
    return version.transfer.sequence <= state().unshareable_through;
  }

  /// Deletes what a cancelled transfer wrote.
  void discard(const PendingVersion& transfer);

 private:
  [[nodiscard]] LayoutRequest with_defaults(const LayoutRequest& request) const;
  void require_objects(VersionRecord& version);
  void add_pending_version(PendingVersion& transfer, Record& next, Catalogue& catalogue);
  std::string unused_folder(Catalogue& catalogue, const PendingVersion& transfer);

  Store* store_;
  const Context* context_;
  std::shared_ptr<ShardCache> shards_ = std::make_shared<ShardCache>();
  mutable Log log_;
  bool has_replaced_ = false;
};

/// The store in which a transfer's folder of plain files lies.
Store& holder_of_files(Store& store, const PendingVersion& transfer);

/// Whether `transfer` began after `other`: by dataset number within one run, and else by sequence.
bool is_later(const PendingVersion& transfer, const PendingVersion& other);
/// Whether `version` takes precedence over `other` as the container's newest.
bool is_newer(const VersionRecord& version, const VersionRecord& other);

bool is_version_name(std::string_view name);
/// Throws unless a version may have this name.
void check_version_name(std::string_view name);

}  // namespace railyard
