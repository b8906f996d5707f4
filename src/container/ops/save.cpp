// To save:
//
//   1. Walk the source into a plan.
//   2. Reserve a sequence and a folder in the log, or find the same plan's reservation there. If
//      the same plan has been committed, and that version has the source's bytes, all is done.
//   3. Run the transfer. Files and index leaves are durable before their receipts.
//   4. Write the rest of the index, durably.
//   5. See that all is still stored, and commit. This one record makes the version exist.
//   6. Remove the bookkeeping.

#include "container/ops/save.hpp"

#include "base/text.hpp"
#include "container/format/layout.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/saving.hpp"

namespace railyard {
namespace {

constexpr Duration cancellation_check_interval = 1s;

class LoneSave {
 public:
  LoneSave(Store& source, Store& store, const SaveRequest& request, Context& context)
      : saving_(source, store, request, context),
        store_(store),
        request_(request),
        context_(context),
        plan_(saving_.is_remote(), context.tally) {}

  VersionRecord run() {
    saving_.walk(plan_);
    saving_.trail().follow(plan_);
    for (int starts = 0;; ++starts) {
      const Container::Grant grant = saving_.reserve({.origin = saving_.source_location(),
                                                      .plan = plan_.digest(),
                                                      .node = printable(request_.node),
                                                      .files = plan_.files(),
                                                      .bytes = plan_.bytes()},
                                                     plan_, request_.replace);
      const auto version = grant.committed ? grant.committed : attempt(grant, starts);
      if (!version) continue;
      try_to(context_, "tidy up after the commit", [&] { tidy_up(grant); });
      try_to(context_, "remove old checkpoints", [&] { enforce_keep(saving_.container()); });
      return *version;
    }
  }

 private:
  // Returns nothing if the transfer has been given up, and a new one should be begun.
  std::optional<VersionRecord> attempt(const Container::Grant& grant, int starts) {
    const Reservation& transfer = grant.transfer;
    try {
      saving_.take_inventory(plan_, transfer);
      IndexLedger ledger = saving_.ledger(transfer);
      const std::string summary = send(saving_.transfer(plan_, ledger, grant), transfer);
      return saving_.container().commit({transfer, ledger.finish(summary)}, request_.replace);
    } catch (const StartOver&) {
      saving_.refuse_if_cancelled(transfer);
      auto version = saving_.abandon(transfer);
      if (!version && starts == most_fresh_starts) throw;
      return version;
    } catch (const Error& error) {
      if (context_.stop.token().stop_requested() || error.kind() == ErrorKind::unavailable ||
          error.kind() == ErrorKind::outcome_unknown) {
        throw;
      }
      // Another process may have ended the transfer, and deleted its files while this one wrote.
      std::optional<VersionRecord> version;
      bool cancelled = false;
      try {
        version = saving_.container().outcome_of(transfer);
        cancelled = !version && !saving_.container().is_open(transfer);
        if (!version && (cancelled || !can_resume_after(error)))
          version = saving_.abandon(transfer);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
      }
      if (cancelled) throw saving_.container().cancellation_of(transfer);
      if (!version) throw;
      return version;
    }
  }

  // Runs the transfer with a heartbeat. Stops if any process commits or cancels it in the log.
  std::string send(const Transfer& transfer, const Reservation& reservation) {
    StopScope scope(context_);
    const auto watch = context_.runtime.start([&](const std::stop_token& stop) {
      Container watched = saving_.container();
      do {
        context_.runtime.sleep(cancellation_check_interval, stop);
        watched.open();
        pulsed_ = true;
        if (watched.is_open(reservation)) show_life(watched, reservation);
      } while (watched.is_open(reservation));
      scope.stop();
    });
    return run_transfer(transfer, context_);
  }

  void tidy_up(const Container::Grant& grant) {
    saving_.container().leave_hint();
    if (plan_.batch_count() > 1 || grant.resumed || pulsed_) {
      remove_tree(store_, layout::work_of(grant.transfer.id));
    }
    std::vector<Reservation> begun_before = grant.superseded;
    if (grant.resumed) {
      saving_.sweep(plan_, grant.transfer);
      begun_before.push_back(grant.transfer);
    }
    for (const Reservation& transfer : begun_before) {
      if (const auto launch = crew_of(store_, transfer)) clear_away(store_, *launch);
    }
  }

  Saving saving_;
  Store& store_;
  const SaveRequest& request_;
  Context& context_;
  Plan plan_;
  bool pulsed_ = false;
};

}  // namespace

VersionRecord save_version(Store& source, Store& store, const SaveRequest& request,
                           Context& context) {
  return LoneSave(source, store, request, context).run();
}

}  // namespace railyard
