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

  /// Makes the container if need be, and frees what earlier states of the source left unfinished.
  /// `wanted` brings the origin, the plan's digest, the node and the totals. With `anew`, a version
  /// of the very same source is no reason to stop; without, the plan is compared with it.
  Container::Grant reserve(const Reservation& wanted, const Plan& plan, bool anew);

  /// The same in three steps, for when no one worker sees all the files. The first grant's
  /// `committed` only shows that names, sizes and times are as in that version.
  Container::Grant reserve_unless_committed(const Reservation& wanted) {
    return reserve_as(wanted, false, "");
  }
  [[nodiscard]] Comparison compare(
      const Plan& plan, const VersionRecord& version,
      const std::function<bool(const std::string&)>& is_wanted = {}) const;
  Container::Grant reserve_after(Comparison comparison, const Reservation& wanted,
                                 const VersionRecord& version);

  /// For the files of one node of a node-local save, or else for all.
  [[nodiscard]] IndexLedger ledger(const Reservation& transfer,
                                   std::optional<std::uint32_t> node = std::nullopt) const;
  [[nodiscard]] Transfer transfer(const Plan& plan, IndexLedger& ledger,
                                  const Container::Grant& grant, const Team* team = nullptr) const;

  /// For before the first file of a plan is written.
  void take_inventory(const Plan& plan, const Reservation& transfer,
                      std::optional<std::uint32_t> node = std::nullopt);
  Trail& trail() { return trail_; }

  /// Cancels the transfer and frees what it held. If it has been committed, returns the version.
  std::optional<VersionRecord> abandon(const Reservation& transfer);
  /// Throws, having freed what this process wrote since, if someone else has cancelled it.
  void refuse_if_cancelled(const Reservation& transfer);

  /// Removes killed writers' temporary files. Only for when no writer is needed any more.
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
