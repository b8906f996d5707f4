// The life of a PolledSession:
//
//   1. Begin: reserve a sequence and a folder in the log, or find the transfer's reservation there.
//   2. Work. A heartbeat polls the log meanwhile, and stops the work if the transfer has ended.
//   3. Unless the work has committed, ask the log how the transfer stands. After an error that no
//      rerun could get past, cancel it there first.
//   4. If it is a version, clean up. If it is cancelled, free its data, and perhaps go to 1.

#include "container/ops/save_session.hpp"

#include "base/error.hpp"
#include "cluster/start_over.hpp"
#include "container/format/layout.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/links.hpp"
#include "transfer/work.hpp"

namespace railyard {

SaveSession::Status SaveSession::settle(const std::function<bool()>& gives_up) {
  Status status{container_.outcome_of(transfer_)};
  if (container_.is_open(transfer_)) {
    if (!gives_up()) return {.is_open = true};
    status.version = container_.cancel(transfer_);
    status.is_cancelled_here = !status.version;
  }
  if (status.version) return status;
  best_effort(container_.context(), "free an unfinished save", [&] {
    ignore_races([&] { container_.discard(transfer_); });
    written_files_.remove_files(container_.store(), transfer_, container_.context().runtime);
  });
  return status;
}

void SaveSession::cancel() {
  settle([] { return true; });
}

std::optional<VersionRecord> SaveSession::outcome() {
  const Status status = settle([] { return false; });
  if (!status.version && !status.is_open) throw container_.cancellation_of(transfer_);
  return status.version;
}

VersionRecord SaveSession::commit(const VersionRecord& version, bool replace) {
  const Context& context = container_.context();
  const Instant began = context.runtime.now();
  const VersionRecord& committed = committed_.emplace(container_.commit(version, replace));
  if (context.log.tells(LogLevel::phases)) {
    context.log.tell(LogLevel::phases,
                     fmt::format("committed {} in {:.2f} s", committed.transfer.name,
                                 to_seconds(context.runtime.now() - began)));
  }
  return committed;
}

void SaveSession::publish_save(const std::function<void()>& remove_leftovers) {
  best_effort(container_.context(), "tidy up after the commit", remove_leftovers);
  // Freeing a dataset that a replica has mended removes the links that still lead to it.
  if (transfer_.original && has_links({transfer_})) {
    best_effort(container_.context(), "point the application's paths at the mended version", [&] {
      const auto version = container_.outcome_of(transfer_);
      if (version && are_links_pending(container_.store(), *version))
        make_links(container_, *version);
    });
  }
  best_effort(container_.context(), "remove old checkpoints", [&] {
    // A rerun, a repair or a replica may be of an old version, and so shows nothing of those that
    // stay.
    const std::optional<VersionRecord>& newest = container_.state().newest;
    const bool stays = transfer_.kind == checkpoint_kind && transfer_.bytes > 0 && newest &&
                       newest->transfer.sequence == transfer_.sequence;
    enforce_keep(container_, !stays);
  });
}

void SaveSession::clean_up(bool is_first) {
  Store& store = container_.store();
  const std::string work = layout::work_of(transfer_.id);
  best_effort(container_.context(), "tidy up after the commit",
              [&] { is_first ? remove_tree(store, work) : discard_late_work(store, work); });
}

PolledSession::PolledSession(Container& container, Container::BeginResult begun, const Setup& setup,
                             Context& context)
    : SaveSession(container, begun.transfer),
      Coordinator(container.store(), layout::work_of(begun.transfer.id),
                  static_cast<std::uint32_t>(context.runtime.random() % Claims::throttled) |
                      (setup.is_throttled ? Claims::throttled : 0),
                  setup.workers, context),
      begun_(std::move(begun)),
      setup_(setup),
      polled_(std::make_shared<Container>(container)) {}

std::optional<VersionRecord> PolledSession::run(const Begin& begin) {
  using Result = std::optional<VersionRecord>;
  return run_attempts<Result>([&](int /*starts*/) -> AttemptResult<Result> {
    const std::unique_ptr<PolledSession> session = begin();
    if (!session) return std::nullopt;
    const std::optional<Error> error = session->attempt();
    const Status status = session->conclude(error);
    if (status.version) session->finish(*status.version);
    if (status.version || (status.is_open && !error)) return status.version;

    const bool is_lost = session->has_lost_work();
    if (!status.is_open && ((is_lost && status.is_cancelled_here) || session->follows_successor()))
      return StartOver{is_lost ? std::make_exception_ptr(error.value()) : nullptr};
    if (error && (status.is_open || status.is_cancelled_here)) throw Error(*error);
    throw session->container().cancellation_of(session->transfer());
  });
}

std::optional<Error> PolledSession::attempt() {
  StopScope scope(context());
  std::optional<Heartbeat> heartbeat;
  std::optional<Error> error = error_of([&] {
    heartbeat.emplace(
        context(), scaled(setup_.first_heartbeat),
        [&] { return scaled(setup_.heartbeat_interval); },
        [&](Heartbeat& own) {
          if (!poll()) return is_leading() ? void() : scope.stop();
          claims().send_heartbeat(own);
          send_heartbeats(own);
        });
    work();
  });
  // In an outage the heartbeat may be waiting for the store too.
  if (error && error->kind() == ErrorKind::unavailable && !has_lost_work()) scope.stop();
  return error;
}

SaveSession::Status PolledSession::conclude(const std::optional<Error>& error) {
  if (committed()) return {committed()};
  const bool has_failed = error && !has_lost_work();
  const bool is_stopped = has_failed && context().stop.token().stop_requested();
  const auto failed_as = [&](ErrorKind kind) { return has_failed && error->kind() == kind; };
  const bool is_left_to_rerun =
      is_stopped ? setup_.is_resumable
                 : failed_as(ErrorKind::unavailable) ||
                       (failed_as(ErrorKind::outcome_unknown) && !setup_.settles_unknown_outcome);
  if (is_left_to_rerun) return {.is_open = true};
  if (is_stopped) context().stop.exchange({});

  try {
    return settle([&] {
      return has_lost_work() || (error && (!setup_.is_resumable || gives_up_after(*error)));
    });
  } catch (const Error&) {
    // The first error is the one to tell, unless it only says that the heartbeat stopped the work.
    if (!has_failed || (failed_as(ErrorKind::cancelled) && !is_stopped)) throw;
    return {.is_open = true};
  }
}

void PolledSession::commit_as_leader(const VersionRecord& version, bool replace) {
  const LeaderScope leading(*this);
  commit(version, replace);
}

std::shared_ptr<const Container> PolledSession::polled_container() const {
  const std::lock_guard lock(mutex_);
  return polled_;
}

// Returns whether the transfer is still open.
bool PolledSession::poll() {
  const Instant asked = context().runtime.now();
  const auto fresh = std::make_shared<Container>(*polled_container());
  fresh->open();
  if (fresh->is_open(transfer())) set_status_read_at(asked);
  const std::lock_guard lock(mutex_);
  polled_ = fresh;
  return fresh->is_open(transfer());
}

void PolledSession::check_active() {
  if (!poll()) fail_cancelled();
}

}  // namespace railyard
