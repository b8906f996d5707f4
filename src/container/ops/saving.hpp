#pragma once

#include "container/format/index.hpp"
#include "container/gc/plain_files.hpp"
#include "container/ops/compare.hpp"
#include "container/ops/save.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// The steps of a save that are the same for one worker and for a crew.
class Saving {
 public:
  Saving(Store& source, Store& store, const SaveRequest& request, Context& context);

  Container& container() { return container_; }
  [[nodiscard]] bool is_remote() const {
    return any_remote(sources_) || any_remote(store_.with_targets());
  }
  [[nodiscard]] std::string source_location() const { return sources_.front()->locate(""); }

  void walk(Plan& plan);

  /// Begins or resumes the transfer. Creates the container if need be, and frees the unfinished
  /// transfers of earlier states of the source. `wanted` gives the origin, the plan's digest, the
  /// node and the totals. If a version has the same source and plan, its bytes are compared with
  /// the source's, and if they are equal it is returned as `committed`. `force_new` skips that
  /// check.
  Container::Grant reserve(const Reservation& wanted, const Plan& plan, bool anew);

  /// reserve() in three steps, for when no one worker sees all the files:
  /// reserve_unless_committed(), and if that returns `committed`, compare() and reserve_after().
  /// The first step's `committed` only shows that names, sizes and times are as in that version.
  Container::Grant reserve_unless_committed(const Reservation& wanted) {
    return reserve_as(wanted, false, "");
  }
  [[nodiscard]] Comparison compare(
      const Plan& plan, const VersionRecord& version,
      const std::function<bool(const std::string&)>& is_wanted = {}) const;
  Container::Grant reserve_after(Comparison comparison, const Reservation& wanted,
                                 const VersionRecord& version);

  /// The sink for the files of one node of a node-local save or, without `node`, for all files.
  [[nodiscard]] IndexLedger ledger(const Reservation& transfer,
                                   std::optional<std::uint32_t> node = std::nullopt) const;
  [[nodiscard]] Transfer transfer(const Plan& plan, IndexLedger& ledger,
                                  const Container::Grant& grant, const Team* team = nullptr) const;

  /// Durably lists the plan's files. Call it before the first of them is written.
  void take_inventory(const Plan& plan, const Reservation& transfer,
                      std::optional<std::uint32_t> node = std::nullopt);
  Trail& trail() { return trail_; }

  /// Cancels the transfer and frees what it held. If it has been committed, returns the version.
  std::optional<VersionRecord> abandon(const Reservation& transfer);
  /// If another process has cancelled the transfer, frees what this one wrote, and throws.
  void refuse_if_cancelled(const Reservation& transfer);

  /// Removes killed writers' temporary files. Call it only when no writer is needed any more.
  void sweep(const Plan& plan, const Reservation& transfer);

 private:
  Container::Grant reserve_as(Reservation wanted, bool anew, const std::string& mends);
  void discard(const Reservation& transfer);

  Sources sources_;
  Store& store_;
  const SaveRequest& request_;
  Context& context_;
  Container container_;
  Trail trail_;
};

/// Removes the temporary files that killed writers left in a version's folders.
void sweep_version(Store& store, const VersionRecord& version);

}  // namespace railyard
