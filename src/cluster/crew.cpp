// The life of a launch, for each of its workers:
//
//   1. Join the launch. A background task now sends heartbeats, and polls for the launch's end.
//   2. Run CollectiveJob::work(). Steps that need one worker go to whoever claims them.
//   3. One worker waits briefly for latecomers, stores `sealed` as the commit decision, commits,
//      and stores the outcome. An error that a worker stores first is the commit decision instead.
//   4. After success that worker removes the launch. Then the others remove what they wrote late.

#include "cluster/crew.hpp"

#include <algorithm>
#include <vector>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/start_over.hpp"
#include "store/posix/file_system_kind.hpp"

namespace railyard {
namespace {

using State = JobState::State;

constexpr Duration min_heartbeat_interval = 50ms;
constexpr Duration wait_for_latecomers = 2s;
constexpr Duration clean_up_time_per_worker = 5ms;
// Only the creator, a current leader and this many ranks write the launch's heartbeat, since all
// ranks together would overload its key. They are spread over the crew, because neighbouring ranks
// share a node and fail together.
constexpr std::uint32_t heartbeat_ranks = 8;

std::optional<JobState> read_decision(Store& store, const Rendezvous& launch,
                                      std::string_view name) {
  const std::string key = launch.decision_key(name);
  const auto content = read_framed(store, key);
  return content ? std::optional(decode<JobState>(*content, store.url(key))) : std::nullopt;
}

}  // namespace

Crew::Crew(Store& store, Rendezvous launch, WorkerSetup worker, Context& context)
    : Coordinator(store, launch.folder(), worker.rank, worker.size, context),
      launch_(std::move(launch)),
      worker_(std::move(worker)),
      joined_(context.runtime.now()) {
  // The creator is a step ahead of the others, which had to read its record.
  if (worker_.rank == launch_.creator) lead_next_task();
}

JobState Crew::refresh_state() {
  const Instant asked = context().runtime.now();
  std::unique_lock lock(mutex_);
  JobState found = decision_;
  lock.unlock();
  if (found.is_final()) return found;

  if (found.state == State::open)
    found = read_decision(store(), launch_, "verdict").value_or(found);
  if (found.state == State::sealed)
    found = read_decision(store(), launch_, "outcome").value_or(found);
  if (found.state != State::done && !launch_exists(store(), launch_)) found = {State::removed};

  lock.lock();
  if (!decision_.is_final() && found.state != State::open) decision_ = found;
  set_status_read_at(asked);
  return decision_;
}

JobState Crew::decide(std::string_view name, const JobState& own) {
  if (!store().create(launch_.decision_key(name), to_frame(encode(own)))) return refresh_state();
  // Decisions are removed after the launch's record, so if that is still there, this is the first.
  if (own.state != State::done && !launch_exists(store(), launch_)) return refresh_state();
  const std::lock_guard lock(mutex_);
  if (!decision_.is_final()) decision_ = own;
  return decision_;
}

void Crew::check_active() {
  if (refresh_state().is_final()) fail_cancelled();
}

bool Crew::is_awaited() const { return is_leading() || worker_.rank == launch_.creator; }

bool Crew::beats_for_launch() const {
  return is_awaited() || worker_.rank % divide_up(worker_.size, heartbeat_ranks) == 0;
}

Heartbeat Crew::start_heartbeat(std::function<void()> at_the_end) {
  const auto interval = [this] {
    if (!is_awaited()) return beats_for_launch() ? heartbeat_interval : scaled(heartbeat_interval);
    // Heartbeats are frequent at first, while other workers wait for one in order to join.
    return std::clamp((context().runtime.now() - joined_) / 2, min_heartbeat_interval,
                      heartbeat_interval);
  };
  return {context(), 0s, interval, [this, at_the_end = std::move(at_the_end)](Heartbeat& own) {
            if (refresh_state().is_final() && at_the_end) return at_the_end();
            claims().send_heartbeat(own);
            if (beats_for_launch()) own.send_in_background(store(), launch_.heartbeat_key());
          }};
}

void Crew::await_latecomers() {
  const Instant began = context().runtime.now();
  while (context().runtime.now() - joined_ <= wait_for_latecomers &&
         joined_ranks(store(), launch_).size() < worker_.size) {
    pause(began);
  }
}

// Workers whose destination is a local disk of each node cannot see each other.
void Crew::check_destination_is_shared() const {
  std::map<std::uint32_t, std::string> members;
  read_members(store(), launch_, members);
  const auto is_here = [&](const auto& member) { return member.second == worker_.node; };
  // With no members, the launch has been removed.
  if (members.empty() || !std::ranges::all_of(members, is_here)) return;
  const std::string advice = fmt::format(
      "{}, which is on a disk of {}; give all workers one shared destination, or use --node-local",
      store().url(""), worker_.node);
  if (worker_.has_other_nodes) fail(ErrorKind::invalid, "no other node sees {}", advice);
  if (members.size() == worker_.size) return;
  context().notify(fmt::format("{} of {} workers came; workers on other nodes cannot see {}",
                               members.size(), worker_.size, advice));
}

void Crew::commit_once(const std::function<std::string()>& commit,
                       const std::function<void()>& read_ahead) {
  check();
  const auto take = [&](const char* task) {
    return is_small() ? claims().take_own(task) : claims().take(task);
  };
  Claims::Claim claim;
  for (const Instant began = context().runtime.now(); !(claim = take("conclusion"));) {
    pause(began);
    if (refresh_state().is_final()) return;
  }

  const LeaderScope leading(*this);
  // A latecomer with another command or source must be able to report that before the commit.
  await_latecomers();
  if (worker_.rendezvous_on_local_disk) check_destination_is_shared();
  JobState verdict;
  std::vector<std::function<void()>> steps{[&] { verdict = decide("verdict", {State::sealed}); }};
  if (read_ahead) {
    steps.emplace_back([&] {
      try {
        read_ahead();
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the commit meets the same fault.
      }
    });
  }
  run_together(store(), steps);
  if (verdict.is_final()) return;
  committing_ = true;
  decide("outcome", {.state = State::done, .text = commit(), .rank = worker_.rank});
}

std::optional<Error> Crew::attempt(const std::function<void()>& work) {
  StopScope scope(context());
  const auto heartbeat = start_heartbeat([&] { scope.stop(); });
  return error_of(work);
}

JobState Crew::run(CollectiveJob& job, const std::string& command_signature, bool afresh) {
  for (bool again = false;; again = true) {
    const auto error = attempt([&] {
      if (command_signature != launch_.command_signature) {
        fail(ErrorKind::invalid,
             "the workers disagree: rank {} has [{}], but rank {} has [{}]; give all the same "
             "command and source, or use --node-local if each node has its own folder",
             launch_.creator, launch_.command_signature, worker_.rank, command_signature);
      }
      job.work(*this, afresh);
    });
    if (!error) return refresh_state();

    JobState decision;
    try {
      decision = report(*error, job);
    } catch (const Error&) {
      throw Error(*error);
    }
    if (decision.is_final() &&
        (command_signature == launch_.command_signature || decision.state == State::failed)) {
      return decision;
    }
    // Once the launch is sealed all data is stored, so the error came from duplicate work. Try once
    // more, to learn the outcome.
    if (again || decision.state != State::sealed || command_signature != launch_.command_signature)
      throw Error(*error);
  }
}

JobState Crew::report(const Error& error, CollectiveJob& job) {
  JobState decision = refresh_state();
  const bool fails_alone = error.kind() == ErrorKind::cancelled ||
                           (error.kind() == ErrorKind::unavailable && !has_lost_work());
  if (decision.is_final() || (decision.state == State::sealed && !committing_)) return decision;
  if (fails_alone) return {};

  const JobState own{has_lost_work() ? State::lost_work : State::failed, error.kind(),
                     fmt::format("rank {} on {}: {}", worker_.rank, worker_.node, error.what()),
                     worker_.rank};
  decision = decide(committing_ ? "outcome" : "verdict", own);
  if (decision.state != State::failed || decision.text != own.text) return decision;

  // Heartbeats go on briefly, so that latecomers join this failed launch and do not take it for an
  // old one.
  try {
    const LeaderScope leading(*this);
    const auto heartbeat = start_heartbeat({});
    await_latecomers();
    if (!can_resume_after(error))
      context().runtime.sleep(2 * scaled(heartbeat_interval), context().stop);
    job.give_up(error);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
  }
  return decision;
}

void Crew::leave(CollectiveJob& job, const JobState& decision) {
  const bool first = decision.state == State::done && decision.rank == worker_.rank;
  try {
    const Instant began = context().runtime.now();
    // The other ranks time out one after another, in case the committer dies while it cleans up.
    const Duration timeout =
        heartbeat_timeout + (worker_.size + worker_.rank) * clean_up_time_per_worker;
    while (!first && context().runtime.now() - began < timeout && launch_exists(store(), launch_)) {
      pause(began);
    }
    remove_launch(store(), launch_, [&] { job.clean_up(first); });
    job.after_clean_up();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) return;
    context().notify(fmt::format("could not tidy up after the transfer: {}", error.what()));
  }
}

std::string run_collective(Store& store, const std::string& home,
                           const std::string& command_signature, const WorkerSetup& worker,
                           CollectiveJob& job, Context& context) {
  const std::string full_signature = fmt::format("{}, {} workers", command_signature, worker.size);
  bool afresh = false;
  return run_attempts<std::string>([&](int /*starts*/) -> AttemptResult<std::string> {
    Crew crew(store, join_launch(store, home, full_signature, worker, context), worker, context);
    JobState decision = crew.run(job, full_signature, afresh);
    if (decision.state == State::removed) {
      std::optional<std::string> result;
      try {
        result = job.recover_result();
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::unavailable) remove_launch(store, crew.launch());
        throw;
      }
      if (!result) {
        remove_launch(store, crew.launch());
        return StartOver{};
      }
      decision.text = *result;
    } else if (decision.state == State::lost_work) {
      afresh = true;
      return StartOver{std::make_exception_ptr(Error(decision.kind, printable(decision.text)))};
    } else if (decision.state != State::done) {
      throw_error(decision.kind, decision.text);
    }
    crew.leave(job, decision);
    return decision.text;
  });
}

std::string describe_source(Store& source, std::string_view key) {
  try {
    const auto info = source.traits().file_system ? source.stat(key, true) : std::nullopt;
    // The time tells apart the folders of one name on each node's own disk. On a shared file
    // system, nodes may see different times for one folder.
    if (!info || posix::FileSystemKind(source.url(key)).is_shared()) return source.url(key);
    return fmt::format("{} modified at {} ns", source.url(key), info->attributes.modified_ns);
  } catch (const Error& error) {
    return error.what();
  }
}

void abort_launch(Store& store, const Rendezvous& launch, const Error& error,
                  const Context& context) {
  const JobState commit_decision{State::failed, error.kind(), error.what()};
  store.create(launch.decision_key("verdict"), to_frame(encode(commit_decision)));
  context.runtime.sleep(3 * heartbeat_interval, context.stop);
  remove_launch(store, launch);
}

}  // namespace railyard
