#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "cluster/coordinator.hpp"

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
class Crew final : public Coworkers {
 public:
  Crew(Store& store, Muster launch, WorkerSetup worker, Context& context);

  [[nodiscard]] const WorkerSetup& worker() const { return worker_; }
  [[nodiscard]] const Muster& launch() const { return launch_; }
  Team whole_team() { return {*this, "all", worker_.rank, worker_.size}; }

  /// Like once(), for the last step. No error of another worker counts once it has begun.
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
