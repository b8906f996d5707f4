// The life of a launch, for each of its workers:
//
//   1. Join the launch. A background task now sends heartbeats, and polls for the launch's end.
//   2. Run CollectiveJob::work(). Steps that need one worker go to whoever claims them.
//   3. One worker waits briefly for latecomers, stores `sealed` as the commit decision, commits,
//      and stores the outcome. An error that a worker stores first is the commit decision instead.
//   4. After success that worker removes the launch. Then the others remove what they wrote late.

#include "cluster/crew.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"

namespace railyard {
namespace {

using State = Decision::State;

constexpr Duration shortest_pulse = 50ms;
constexpr Duration longest_pulse = 500ms;
constexpr Duration wait_for_latecomers = 2s;
constexpr Duration clearing_time_for_each_worker = 5ms;
// Only the creator, a current leader and this many ranks write the launch's heartbeat, since all
// ranks together would overload its key. They are spread over the crew, because neighbouring ranks
// share a node and fail together.
constexpr std::uint32_t ranks_that_pulse = 8;

std::optional<Decision> read_decision(Store& store, const Muster& launch, std::string_view name) {
  const std::string key = launch.decision_key(name);
  const auto content = read_elected(store, key);
  return content ? std::optional(decode<Decision>(*content, store.locate(key))) : std::nullopt;
}

}  // namespace

Crew::Crew(Store& store, Muster launch, WorkerSetup worker, Context& context)
    : Coworkers(store, launch.folder(), worker.rank, context),
      launch_(std::move(launch)),
      worker_(std::move(worker)),
      joined_(context.runtime.now()) {}

Decision Crew::look() {
  const Instant asked = context().runtime.now();
  std::unique_lock lock(mutex_);
  Decision found = decision_;
  lock.unlock();
  if (found.is_final()) return found;

  if (found.state == State::open)
    found = read_decision(store(), launch_, "verdict").value_or(found);
  if (found.state == State::sealed)
    found = read_decision(store(), launch_, "outcome").value_or(found);
  if (found.state != State::done && !still_stands(store(), launch_)) found = {State::cleared_away};

  lock.lock();
  if (!decision_.is_final() && found.state != State::open) decision_ = found;
  looked_at(asked);
  return decision_;
}

Decision Crew::decide(std::string_view name, const Decision& own) {
  store().create(launch_.decision_key(name), to_frame(encode(own)));
  return look();
}

void Crew::confirm() {
  if (look().is_final()) fail_cancelled();
}

std::unique_ptr<Runtime::Task> Crew::start_pulse(std::function<void()> at_the_end) {
  return context().runtime.start([this, at_the_end = std::move(at_the_end)](const auto& stop) {
    while (!stop.stop_requested()) {
      const bool awaited = is_leading() || worker_.rank == launch_.founder;
      try {
        if (look().is_final() && at_the_end) return at_the_end();
        if (claims().holds_any()) claims().beat();
        if (awaited || worker_.rank % divide_up(worker_.size, ranks_that_pulse) == 0) {
          store().put_note(launch_.pulse_key(), context().runtime.random_id());
        }
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the work will meet the same fault.
      }
      // Heartbeats are frequent at first, while other workers wait for one in order to join.
      const Duration age = context().runtime.now() - joined_;
      context().runtime.sleep(
          awaited ? std::clamp(age / 2, shortest_pulse, longest_pulse) : longest_pulse, stop);
    }
  });
}

void Crew::await_latecomers() {
  const Instant began = context().runtime.now();
  while (context().runtime.now() - joined_ <= wait_for_latecomers &&
         enlisted_ranks(store(), launch_).size() < worker_.size) {
    pause(began);
  }
}

// Workers whose destination is a local disk of each node cannot see each other.
void Crew::check_not_cut_off() const {
  std::map<std::uint32_t, std::string> members;
  read_members(store(), launch_, members);
  const auto is_here = [&](const auto& member) { return member.second == worker_.node; };
  if (!std::ranges::all_of(members, is_here)) return;
  const std::string advice = fmt::format(
      "{}, which is on a disk of {}; give all workers one shared destination, or use --node-local",
      store().locate(""), worker_.node);
  if (worker_.has_other_nodes) fail(ErrorKind::invalid, "no other node sees {}", advice);
  if (members.size() == worker_.size) return;
  context().notify(fmt::format("{} of {} workers came; workers on other nodes cannot see {}",
                               members.size(), worker_.size, advice));
}

void Crew::conclude(const std::function<std::string()>& commit) {
  Claims::Claim claim;
  for (const Instant began = context().runtime.now(); !claim;) {
    if (look().is_final()) return;
    claim = claims().take("conclusion");
    if (!claim) pause(began);
  }

  const Leading leading(*this);
  // A latecomer with another command or source must be able to report that before the commit.
  await_latecomers();
  if (worker_.meets_on_own_disk) check_not_cut_off();
  if (decide("verdict", {State::sealed}).is_final()) return;
  committing_ = true;
  decide("outcome", {.state = State::done, .text = commit(), .rank = worker_.rank});
}

std::optional<Error> Crew::attempt(const std::function<void()>& work) {
  StopScope scope(context());
  const auto pulse = start_pulse([&] { scope.stop(); });
  return error_of(work);
}

Decision Crew::run(Mission& mission, const std::string& layout, bool afresh) {
  for (bool again = false;; again = true) {
    const auto error = attempt([&] {
      if (layout != launch_.layout) {
        fail(ErrorKind::invalid,
             "the workers disagree: rank {} has [{}], but rank {} has [{}]; give all the same "
             "command and source, or use --node-local if each node has its own folder",
             launch_.founder, launch_.layout, worker_.rank, layout);
      }
      mission.work(*this, afresh);
    });
    if (!error) return look();

    Decision decision;
    try {
      decision = report(*error, mission);
    } catch (const Error&) {
      throw Error(*error);
    }
    if (decision.is_final() && (layout == launch_.layout || decision.state == State::failed)) {
      return decision;
    }
    // Once the launch is sealed all data is stored, so the error came from duplicate work. Try once
    // more, to learn the outcome.
    if (again || decision.state != State::sealed || layout != launch_.layout) throw Error(*error);
  }
}

Decision Crew::report(const Error& error, Mission& mission) {
  Decision decision = look();
  const bool own_affair = error.kind() == ErrorKind::cancelled ||
                          (error.kind() == ErrorKind::unavailable && !has_lost_work());
  if (decision.is_final() || (decision.state == State::sealed && !committing_)) return decision;
  if (own_affair) return {};

  const Decision own{has_lost_work() ? State::lost_work : State::failed, error.kind(),
                     fmt::format("rank {} on {}: {}", worker_.rank, worker_.node, error.what()),
                     worker_.rank};
  decision = decide(committing_ ? "outcome" : "verdict", own);
  if (decision.state != State::failed || decision.text != own.text) return decision;

  // Heartbeats go on briefly, so that latecomers join this failed launch and do not take it for an
  // old one.
  try {
    const Leading leading(*this);
    const auto pulse = start_pulse({});
    await_latecomers();
    if (!can_resume_after(error)) context().runtime.sleep(2 * longest_pulse, context().stop);
    mission.give_up(error);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
  }
  return decision;
}

void Crew::leave(Mission& mission, const Decision& decision) {
  const bool first = decision.state == State::done && decision.rank == worker_.rank;
  try {
    const Instant began = context().runtime.now();
    // The other ranks time out one after another, in case the committer dies while it cleans up.
    const Duration patience =
        silence_of_the_dead + (worker_.size + worker_.rank) * clearing_time_for_each_worker;
    while (!first && context().runtime.now() - began < patience && still_stands(store(), launch_)) {
      pause(began);
    }
    mission.tidy(first);
    clear_away(store(), launch_);
    mission.after_all();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) return;
    context().notify(fmt::format("could not tidy up after the transfer: {}", error.what()));
  }
}

std::string serve(Store& store, const std::string& home, const std::string& layout,
                  const WorkerSetup& worker, Mission& mission, Context& context) {
  const std::string whole_layout = fmt::format("{}, {} workers", layout, worker.size);
  bool afresh = false;
  for (int starts = 0;; ++starts) {
    Crew crew(store, join_launch(store, home, whole_layout, worker, context), worker, context);
    Decision decision = crew.run(mission, whole_layout, afresh);
    if (decision.state == State::cleared_away) {
      std::optional<std::string> result;
      try {
        result = mission.recall();
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::unavailable) clear_away(store, crew.launch());
        throw;
      }
      if (!result) {
        clear_away(store, crew.launch());
        continue;
      }
      decision.text = *result;
    } else if (decision.state == State::lost_work && starts < most_fresh_starts) {
      afresh = true;
      continue;
    } else if (decision.state != State::done) {
      throw_error(decision.kind, decision.text);
    }
    crew.leave(mission, decision);
    return decision.text;
  }
}

std::string describe_source(Store& source, std::string_view key) {
  try {
    const auto info = source.traits().file_system ? source.stat(key, true) : std::nullopt;
    if (!info) return source.locate(key);
    return fmt::format("{} modified at {} ns", source.locate(key), info->attributes.modified_ns);
  } catch (const Error& error) {
    return error.what();
  }
}

void call_off(Store& store, const Muster& launch, const Error& error, const Context& context) {
  const Decision verdict{State::failed, error.kind(), error.what()};
  store.create(launch.decision_key("verdict"), to_frame(encode(verdict)));
  context.runtime.sleep(3 * longest_pulse, context.stop);
  clear_away(store, launch);
}

}  // namespace railyard
