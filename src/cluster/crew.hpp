#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "cluster/coordinator.hpp"

namespace railyard {

class Crew;

/// The job that a crew runs. Every worker has an instance, and runs the same steps.
class CollectiveJob {
 public:
  virtual ~CollectiveJob() = default;

  /// Does the job, and must end by calling Crew::commit_once(). `afresh` means that the previous
  /// launch lost transfer state, so the worker that prepares this one must first discard the
  /// transfer.
  virtual void work(Crew& crew, bool afresh) = 0;
  /// Removes the transfer's bookkeeping after success. Called on the worker that committed, with
  /// `first` set, and then on each other worker, for whatever that one wrote too late.
  virtual void clean_up(bool first) = 0;
  /// Called after clean_up(), once the launch's own records have been removed too.
  virtual void after_clean_up() {}
  /// Called on the worker whose error ended the launch, once the others have had time to stop.
  virtual void give_up(const Error& error) = 0;
  /// Called if the launch was removed before this worker saw its outcome. Returns the result if the
  /// job succeeded, or nothing to run it again in a new launch.
  virtual std::optional<std::string> recover_result() = 0;
};

/// Runs `job` with the other workers, which it finds through the store alone. All return the same
/// result or throw the same error. Only a worker that is cancelled, or cannot reach a store, fails
/// alone. `command_signature` describes the command, and must be the same on all workers.
std::string run_collective(Store& store, const std::string& home,
                           const std::string& command_signature, const WorkerSetup& worker,
                           CollectiveJob& job, Context& context);

/// Describes a source for a command signature: its location and, in a file system, its modification
/// time, which tells apart two nodes' folders of the same name.
std::string describe_source(Store& source, std::string_view key);

/// Fails a launch from a process outside it, gives its workers time to stop, and removes it.
void abort_launch(Store& store, const Rendezvous& launch, const Error& error,
                  const Context& context);

/// The state of a launch. Two decisions end it, each stored by put-if-absent. The commit decision
/// (key "verdict") is either the first error or `sealed`, which lets a commit begin. After
/// `sealed`, the outcome (key "outcome") is the result of that commit.
struct JobState {
  enum class State : std::uint8_t { open, sealed, done, failed, lost_work, removed };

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
class Crew final : public Coordinator {
 public:
  Crew(Store& store, Rendezvous launch, WorkerSetup worker, Context& context);

  [[nodiscard]] const WorkerSetup& worker() const { return worker_; }
  [[nodiscard]] const Rendezvous& launch() const { return launch_; }
  [[nodiscard]] bool is_small() const { return worker_.size <= max_fast_polling_workers; }
  Team whole_team() { return {*this, "all", worker_.rank, worker_.size}; }

  /// Runs `commit` on one worker, as once() does, and ends the launch with its result. Once the
  /// commit has begun, other workers' errors are ignored. `read_ahead` runs on that worker while it
  /// seals the launch, and so perhaps in vain. It must change nothing, and its Errors are ignored.
  void commit_once(const std::function<std::string()>& commit,
                   const std::function<void()>& read_ahead = {});

  void check_active() override;

 private:
  friend std::string run_collective(Store&, const std::string&, const std::string&,
                                    const WorkerSetup&, CollectiveJob&, Context&);

  JobState run(CollectiveJob& job, const std::string& command_signature, bool afresh);
  std::optional<Error> attempt(const std::function<void()>& work);
  JobState report(const Error& error, CollectiveJob& job);
  void leave(CollectiveJob& job, const JobState& decision);
  Heartbeat start_heartbeat(std::function<void()> at_the_end);
  [[nodiscard]] bool is_awaited() const;
  [[nodiscard]] bool beats_for_launch() const;
  JobState refresh_state();
  JobState decide(std::string_view name, const JobState& own);
  void await_latecomers();
  void check_destination_is_shared() const;

  const Rendezvous launch_;
  const WorkerSetup worker_;
  Instant joined_;
  bool committing_ = false;
  std::mutex mutex_;
  JobState decision_;
};

}  // namespace railyard
