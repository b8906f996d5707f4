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

#include "base/error.hpp"
#include "base/text.hpp"
#include "container/format/layout.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/save_session.hpp"
#include "store/memory_source.hpp"
#include "transfer/plain_copy.hpp"
#include "transfer/planner.hpp"
#include "transfer/replacement.hpp"

namespace railyard {
namespace {

constexpr Duration cancellation_check_interval = 1s;

class LoneSaveSession {
 public:
  LoneSaveSession(const SaveSource& source, Store& store, const SaveRequest& request,
                  Context& context)
      : session_(source, store, request, context),
        is_resumable_(source.is_resumable),
        store_(store),
        request_(request),
        context_(context),
        plan_(session_.is_remote(), context.counters) {}

  VersionRecord run() {
    session_.walk(plan_);
    session_.written_files().track(plan_);
    const std::string origin =
        is_resumable_ ? session_.source_location() : context_.runtime.random_id();
    for (int starts = 0;; ++starts) {
      const Container::BeginResult begun = session_.reserve({.origin = origin,
                                                             .plan = plan_.digest(),
                                                             .node = printable(request_.node),
                                                             .files = plan_.files(),
                                                             .bytes = plan_.bytes()},
                                                            plan_, request_.replace);
      const auto version = begun.committed ? begun.committed : attempt(begun, starts);
      if (!version) continue;
      best_effort(context_, "tidy up after the commit", [&] { tidy_up(begun); });
      best_effort(context_, "remove old checkpoints", [&] { enforce_keep(session_.container()); });
      return *version;
    }
  }

 private:
  // Returns nothing if the transfer has been given up, and a new one should be begun.
  std::optional<VersionRecord> attempt(const Container::BeginResult& begun, int starts) {
    const PendingVersion& transfer = begun.transfer;
    try {
      session_.write_intent_list(plan_, transfer);
      VersionSink sink = session_.make_sink(transfer);
      const std::string summary = send(session_.transfer(plan_, sink, begun), transfer);
      return session_.container().commit({transfer, sink.finish(summary)}, request_.replace);
    } catch (const TransferStateLost&) {
      session_.refuse_if_cancelled(transfer);
      auto version = session_.abandon(transfer);
      if (!version && starts == max_fresh_starts) throw;
      return version;
    } catch (const Error& error) {
      if (!is_resumable_ && context_.stop.token().stop_requested()) {
        context_.stop.exchange({});
        std::optional<VersionRecord> version;
        best_effort(context_, "free a cancelled save",
                    [&] { version = session_.abandon(transfer); });
        if (version) return version;
        throw;
      }
      if (context_.stop.token().stop_requested() || error.kind() == ErrorKind::unavailable ||
          error.kind() == ErrorKind::outcome_unknown) {
        throw;
      }
      // Another process may have ended the transfer, and deleted its files while this one wrote.
      std::optional<VersionRecord> version;
      bool cancelled = false;
      try {
        version = session_.container().outcome_of(transfer);
        cancelled = !version && !session_.container().is_open(transfer);
        if (!version && (cancelled || !is_resumable_ || !can_resume_after(error)))
          version = session_.abandon(transfer);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
      }
      if (cancelled) throw session_.container().cancellation_of(transfer);
      if (!version) throw;
      return version;
    }
  }

  // Runs the transfer with a heartbeat. Stops if any process commits or cancels it in the log.
  std::string send(const Transfer& transfer, const PendingVersion& pending) {
    StopScope scope(context_);
    const auto watch = context_.runtime.start([&](const std::stop_token& stop) {
      Container watched = session_.container();
      do {
        context_.runtime.sleep(cancellation_check_interval, stop);
        watched.open();
        wrote_heartbeat_ = true;
        if (watched.is_open(pending)) write_transfer_heartbeat(watched, pending);
      } while (watched.is_open(pending));
      scope.stop();
    });
    return run_transfer(transfer, context_);
  }

  void tidy_up(const Container::BeginResult& begun) {
    session_.container().update_hint();
    if (plan_.batch_count() > 1 || begun.resumed || wrote_heartbeat_) {
      remove_tree(store_, layout::work_of(begun.transfer.id));
    }
    std::vector<PendingVersion> begun_before = begun.superseded;
    if (begun.resumed) {
      session_.remove_temp_files(plan_, begun.transfer);
      begun_before.push_back(begun.transfer);
    }
    for (const PendingVersion& transfer : begun_before) {
      if (const auto launch = crew_of(store_, transfer)) remove_launch(store_, *launch);
    }
  }

  SaveSession session_;
  bool is_resumable_;
  Store& store_;
  const SaveRequest& request_;
  Context& context_;
  Plan plan_;
  bool wrote_heartbeat_ = false;
};

}  // namespace

SaveSource::SaveSource(Store& folder)
    : bytes(folder), walk([&folder](Planner& planner, const SaveRequest& request, const Context&) {
        require_folder_or_nothing(folder);
        if (!planner.add_tree(folder, 0, "", "", request.outside_links))
          fail(ErrorKind::not_found, "there is nothing at {}; check the path", folder.url(""));
      }) {}

SaveSource::SaveSource(MemorySource& memory)
    : bytes(memory),
      walk([&memory](Planner& planner, const SaveRequest&, const Context& context) {
        const Attributes attributes{.modified_ns = context.runtime.wall_time_ns()};
        planner.add({.type = FileType::folder}, {}, memory, "");
        for (const auto& [path, content] : memory.files()) {
          if (is_bookkeeping(path) || name_in_parent(path).starts_with(incomplete_marker))
            fail(ErrorKind::invalid, "{} has a name that Railyard uses; rename it",
                 memory.url(path));
          planner.add_file(memory, 0, {path, FileType::file, {content.size()}, attributes}, path);
        }
      }),
      is_resumable(false) {}

VersionRecord save_version(const SaveSource& source, Store& store, const SaveRequest& request,
                           Context& context) {
  return LoneSaveSession(source, store, request, context).run();
}

}  // namespace railyard
