// To save:
//
//   1. Walk the source into a plan.
//   2. Reserve a sequence and a folder in the log, or find the same plan's reservation there.
//   3. Run the transfer. Files and index leaves are durable before their receipts.
//   4. Write the rest of the index, durably.
//   5. Commit. This one record makes the version exist.
//   6. Remove the bookkeeping.

#include "container/save.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "container/index.hpp"
#include "container/layout.hpp"
#include "transfer/planner.hpp"

namespace railyard {
namespace {

class Save {
 public:
  Save(Store& source, Store& store, const SaveRequest& request, Context& context)
      : sources_{&source},
        store_(store),
        request_(request),
        context_(context),
        container_(store, context),
        plan_(any_remote({&source, &store}), context.tally) {}

  VersionRecord run() {
    check_version_name(request_.name);
    Planner planner(plan_, nullptr, context_);
    if (!planner.add_tree(*sources_[0], 0, "", "")) {
      fail(ErrorKind::not_found, "there is nothing at {}; check the path", sources_[0]->locate(""));
    }
    planner.close();
    container_.open_or_create();

    for (int starts = 0;; ++starts) {
      const Container::Grant grant = container_.reserve(intent());
      for (const Reservation& stale : grant.superseded) {
        try_to("free an earlier, unfinished save", [&] { container_.discard(stale); });
      }
      if (grant.committed) context_.tally.skipped_bytes = plan_.bytes();
      const auto version = grant.committed ? grant.committed : attempt(grant, starts);
      if (!version) continue;
      try_to("tidy up after the commit", [&] { tidy_up(grant); });
      return *version;
    }
  }

 private:
  [[nodiscard]] Container::Intent intent() const {
    return {{.name = request_.name,
             .kind = "checkpoint",
             .origin = short_digest(sources_[0]->locate("") + '\0' + request_.name),
             .plan = plan_.digest(),
             .node = printable(request_.node),
             .files = plan_.files(),
             .bytes = plan_.bytes()},
            request_.replace};
  }

  // Nothing if the transfer has been given up, and a new one should be begun.
  std::optional<VersionRecord> attempt(const Container::Grant& grant, int starts) {
    const Reservation& transfer = grant.transfer;
    try {
      IndexLedger ledger = ledger_for(transfer);
      const std::string summary =
          run_transfer({plan_, sources_, store_, ledger, layout::work_of(transfer.id), transfer.id,
                        grant.resumed},
                       context_);
      return container_.commit(transfer, ledger.finish(summary), request_.replace);
    } catch (const StartOver&) {
      auto version = abandon(transfer);
      if (!version && starts == most_fresh_starts) throw;
      return version;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled || error.kind() == ErrorKind::unavailable ||
          error.kind() == ErrorKind::outcome_unknown) {
        throw;
      }
      // The same save may have run twice at once, and the other have cleared up under this one.
      std::optional<VersionRecord> version;
      try {
        version = can_resume_after(error) ? container_.outcome_of(transfer) : abandon(transfer);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
      }
      if (!version) throw;
      return version;
    }
  }

  std::optional<VersionRecord> abandon(const Reservation& transfer) {
    auto version = container_.cancel(transfer);
    if (!version) try_to("free an unfinished save", [&] { container_.discard(transfer); });
    return version;
  }

  void tidy_up(const Container::Grant& grant) {
    const Reservation& transfer = grant.transfer;
    container_.leave_hint();
    if (plan_.batch_count() > 1) remove_tree(store_, layout::work_of(transfer.id));
    // Only now: before the commit, a temporary file may be a live writer's.
    if (!grant.resumed) return;
    store_.sweep(layout::data_of(transfer.id), transfer.id);
    plan_.for_each_folder(
        [&](const Entry& folder) { store_.sweep(transfer.folder + folder.path, transfer.id); });
  }

  [[nodiscard]] IndexLedger ledger_for(const Reservation& transfer) const {
    return {store_,
            {transfer.folder, layout::data_of(transfer.id), transfer.sequence, request_.rank},
            context_.runtime};
  }

  // For what only frees space, and so must not turn a success into a failure.
  void try_to(std::string_view what, const std::function<void()>& action) const {
    try {
      action();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled || error.kind() == ErrorKind::conflict) return;
      context_.notify(fmt::format("could not {}: {}", what, error.what()));
    }
  }

  Sources sources_;
  Store& store_;
  const SaveRequest& request_;
  Context& context_;
  Container container_;
  Plan plan_;
};

}  // namespace

VersionRecord save_version(Store& source, Store& store, const SaveRequest& request,
                           Context& context) {
  return Save(source, store, request, context).run();
}

}  // namespace railyard
