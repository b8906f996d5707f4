#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "cluster/coordinator.hpp"

namespace railyard {

class Crew;

/// The job that a crew runs. Every worker has an instance, and runs the same steps.
class Mission {
 public:
  virtual ~Mission() = default;

  /// Does the job, and must end by calling Crew::commit_once(). `afresh` means that the previous
  /// launch lost transfer state, so the worker that prepares this one must first discard the
  /// transfer.
  virtual void work(Crew& crew, bool afresh) = 0;
  /// Removes the transfer's bookkeeping after success. Called on the worker that committed, with
  /// `first` set, and then on each other worker, for whatever that one wrote too late.
  virtual void tidy(bool first) = 0;
  /// Called after clean_up(), once the launch's own records have been removed too.
  virtual void after_all() {}
  /// Called on the worker whose error ended the launch, once the others have had time to stop.
  virtual void give_up(const Error& error) = 0;
  /// Called if the launch was removed before this worker saw its outcome. Returns the result if the
  /// job succeeded, or nothing to run it again in a new launch.
  virtual std::optional<std::string> recall() = 0;
};

/// Runs `job` with the other workers, which it finds through the store alone. All return the same
/// result or throw the same error. Only a worker that is cancelled, or cannot reach a store, fails
/// alone. `command_signature` describes the command, and must be the same on all workers.
std::string serve(Store& store, const std::string& home, const std::string& layout,
                  const WorkerSetup& worker, Mission& mission, Context& context);

/// Describes a source for a command signature: its location and, in a file system, its modification
/// time, which tells apart two nodes' folders of the same name.
std::string describe_source(Store& source, std::string_view key);

/// Fails a launch from a process outside it, gives its workers time to stop, and removes it.
void call_off(Store& store, const Muster& launch, const Error& error, const Context& context);

/// The state of a launch. Two decisions end it, each stored by put-if-absent. The commit decision
/// (key "verdict") is either the first error or `sealed`, which lets a commit begin. After
/// `sealed`, the outcome (key "outcome") is the result of that commit.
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

/// One worker's view of a launch. Every call that waits throws ErrorKind::cancelled once the launch
/// has ended.
class Crew final : public Coworkers {
 public:
  Crew(Store& store, Muster launch, WorkerSetup worker, Context& context);

  [[nodiscard]] const WorkerSetup& worker() const { return worker_; }
  [[nodiscard]] const Muster& launch() const { return launch_; }
  Team whole_team() { return {*this, "all", worker_.rank, worker_.size}; }

  /// Runs `commit` on one worker, as once() does, and ends the launch with its result. Once the
  /// commit has begun, other workers' errors are ignored.
  void conclude(const std::function<std::string()>& commit);

  void confirm() override;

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
  void await_latecomers();
  void check_not_cut_off() const;

  const Muster launch_;
  const WorkerSetup worker_;
  Instant joined_;
  bool committing_ = false;
  std::mutex mutex_;
  Decision decision_;
};

}  // namespace railyard
