#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "transfer/claims.hpp"

namespace railyard {

class Crew;

/// What a crew is to do. Every worker has one, and runs the same steps.
class Mission {
 public:
  virtual ~Mission() = default;

  /// Ends in Crew::conclude(). `afresh` says that work of the launch before this one has been
  /// lost, so that whoever prepares this one must first give up the transfer.
  virtual void work(Crew& crew, bool afresh) = 0;
  /// After success, removes the transfer's bookkeeping: first the worker that concluded, and then
  /// each of the others, for whatever it wrote too late.
  virtual void tidy(bool first) = 0;
  /// When the launch has been cleared away too.
  virtual void after_all() {}
  /// For the worker whose error has ended the launch, once the others have stopped.
  virtual void give_up(const Error& error) = 0;
  /// The launch was cleared away unseen. Returns the result if it succeeded, or nothing to go on.
  virtual std::optional<std::string> recall() = 0;
};

/// Joins the other workers, through the store alone, and returns the launch's result or throws its
/// error: the same on all of them. Only a worker that is cancelled, or cannot reach a store, leaves
/// by itself. `layout` describes the command, and must be the same on all.
std::string serve(Store& store, const std::string& home, const std::string& layout,
                  const WorkerSetup& worker, Mission& mission, Context& context);

/// A source's part of a layout: its location and its time, which differs between two nodes'
/// folders of one name.
std::string describe_source(Store& source, std::string_view key);

/// Ends a launch with an error, from outside, and waits for it to stop.
void call_off(Store& store, const Muster& launch, const Error& error, const Context& context);

/// How a launch stands. Two elections end it: the verdict, which is the first error or else the
/// seal that lets a commit begin; and, after a seal, the outcome of that commit.
struct Decision {
  enum class State : std::uint8_t { open, sealed, done, failed, lost_work, cleared_away };

  State state = State::open;
  ErrorKind kind = ErrorKind::failed;
  std::string text;  ///< The result, or the error's message.
  std::uint32_t rank = 0;

  [[nodiscard]] bool is_final() const { return state > State::sealed; }
  static void fields(auto& self, auto& codec) {
    codec(self.state, self.kind, self.text, self.rank);
  }
};

/// One worker's view of a launch. Whatever waits throws ErrorKind::cancelled when the launch ends.
class Crew {
 public:
  Crew(Store& store, Muster launch, WorkerSetup worker, Context& context);

  [[nodiscard]] const WorkerSetup& worker() const { return worker_; }
  [[nodiscard]] const Muster& launch() const { return launch_; }
  [[nodiscard]] Store& store() const { return store_; }
  [[nodiscard]] const Context& context() const { return context_; }
  Claims& claims() { return claims_; }

  /// One worker computes it and all get it. Another takes over if that one dies.
  std::string once(const std::string& task, const std::function<std::string()>& compute);
  [[nodiscard]] std::optional<std::string> result_of(const std::string& task) const;

  /// Likewise, for the last step. No error of another worker counts once it has begun.
  void conclude(const std::function<std::string()>& commit);

  /// How long to wait before looking again: the longer nothing has happened, the longer.
  [[nodiscard]] Duration poll_interval(Instant idle_since) const;
  void pause(Instant idle_since) const;
  /// Before a write: a worker that has been asleep must first see whether the launch goes on.
  void check();
  /// Likewise, however lately it has looked. Work that seems undone may have been cleared away.
  void confirm();

 private:
  friend std::string serve(Store&, const std::string&, const std::string&, const WorkerSetup&,
                           Mission&, Context&);

  Decision run(Mission& mission, const std::string& layout, bool afresh);
  std::optional<Error> attempt(const std::function<void()>& work);
  Decision report(const Error& error, Mission& mission);
  void leave(Mission& mission, const Decision& decision);
  std::unique_ptr<Runtime::Task> start_pulse(std::function<void()> at_the_end);
  Decision look();
  Decision decide(std::string_view name, const Decision& own);
  std::map<std::uint32_t, std::string> await_latecomers();

  Store& store_;
  const Muster launch_;
  const WorkerSetup worker_;
  Context& context_;
  Claims claims_;
  Instant joined_;
  std::atomic<Instant> looked_;
  std::atomic<int> leading_ = 0;  ///< Steps under way that all the others wait for.
  bool committing_ = false;
  bool lost_work_ = false;
  std::mutex mutex_;
  Decision decision_;
};

/// The workers that share one plan: the whole crew, or its ranks on one node.
struct Team {
  Crew& crew;
  std::string name;  ///< Starts the names of its tasks.
  std::uint32_t place = 0;
  std::uint32_t size = 1;

  static Team whole(Crew& crew) { return {crew, "all", crew.worker().rank, crew.worker().size}; }
  [[nodiscard]] std::string task(std::string_view what) const;
};

}  // namespace railyard
