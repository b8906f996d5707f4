// The life of a session:
//
//   1. Begin: reserve a sequence and a folder in the log, or find the transfer's reservation there.
//   2. Work. A heartbeat polls the log meanwhile, and stops the work if the transfer has ended.
//   3. Unless the work has committed, ask the log how the transfer stands. After an error that no
//      rerun could get past, cancel it there first.
//   4. If it is a version, clean up. If it is cancelled, free its data, and perhaps go to 1.

#include "container/ops/save_session.hpp"

#include "base/error.hpp"
#include "container/format/layout.hpp"

namespace railyard {

SaveSession::SaveSession(Container& container, Container::BeginResult begun, const Setup& setup,
                         Context& context)
    : Coordinator(container.store(), layout::work_of(begun.transfer.id),
                  static_cast<std::uint32_t>(context.runtime.random() % Claims::throttled) |
                      (setup.is_throttled ? Claims::throttled : 0),
                  setup.workers, context),
      container_(container),
      begun_(std::move(begun)),
      setup_(setup),
      polled_(std::make_shared<Container>(container)) {}

std::optional<VersionRecord> SaveSession::run(const Begin& begin) {
  for (int starts = 0;; ++starts) {
    const std::unique_ptr<SaveSession> session = begin();
    if (!session) return std::nullopt;
    const std::optional<Error> error = session->attempt();
    const Outcome outcome = session->conclude(error);
    if (outcome.version) {
      session->clean_up(*outcome.version);
      return outcome.version;
    }
    if (outcome.is_open && !error) return std::nullopt;
    const bool is_lost = session->has_lost_work();
    const bool starts_over = !outcome.is_open && ((is_lost && outcome.is_cancelled_here) ||
                                                  session->follows_successor());
    if (starts_over && (!is_lost || starts < max_fresh_starts)) continue;
    if (error && (starts_over || outcome.is_open || outcome.is_cancelled_here)) throw Error(*error);
    throw session->container_.cancellation_of(session->transfer());
  }
}

std::optional<Error> SaveSession::attempt() {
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

SaveSession::Outcome SaveSession::conclude(const std::optional<Error>& error) {
  if (committed_) return {committed_};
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
    container_.open();
    const bool was_open = container_.is_open(transfer());
    if (was_open && !has_lost_work() &&
        !(error && (!setup_.is_resumable || gives_up_after(*error))))
      return {.is_open = true};
    auto version = was_open ? container_.cancel(transfer()) : container_.outcome_of(transfer());
    if (!version) free_cancelled(container_, transfer(), written_files_);
    return {.version = std::move(version), .is_cancelled_here = was_open};
  } catch (const Error&) {
    // The first error is the one to tell, unless it only says that the heartbeat stopped the work.
    if (!has_failed || (failed_as(ErrorKind::cancelled) && !is_stopped)) throw;
    return {.is_open = true};
  }
}

void SaveSession::commit(const VersionRecord& version, bool replace) {
  // Keeps the heartbeat from stopping this session when it sees the commit.
  const LeaderScope leading(*this);
  committed_ = container_.commit(version, replace);
}

std::shared_ptr<const Container> SaveSession::polled_container() const {
  const std::lock_guard lock(mutex_);
  return polled_;
}

// Returns whether the transfer is still open.
bool SaveSession::poll() {
  const Instant asked = context().runtime.now();
  const auto fresh = std::make_shared<Container>(*polled_container());
  fresh->open();
  if (fresh->is_open(transfer())) set_status_read_at(asked);
  const std::lock_guard lock(mutex_);
  polled_ = fresh;
  return fresh->is_open(transfer());
}

void SaveSession::check_active() {
  if (!poll()) fail_cancelled();
}

void free_cancelled(Container& container, const PendingVersion& transfer, WrittenFiles& written) {
  best_effort(container.context(), "free an unfinished save", [&] {
    ignore_races([&] { container.discard(transfer); });
    written.remove_files(container.store(), transfer, container.context().runtime);
  });
}

}  // namespace railyard
