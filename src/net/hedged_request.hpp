#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "net/path_selector.hpp"

namespace railyard {

enum class Outcome : std::uint8_t {
  answered,     ///< A final reply, which may be an error. It is not retried.
  busy,         ///< The server asks for less load, which is no fault of the path.
  failed,       ///< Reset, cut short or a server error.
  unreachable,  ///< No connection, so nothing was sent.
};

class Errand;

/// The state that all hedged requests on one PathSet share.
struct Yard {
  Yard(const Fabric& fabric, const PathPolicy& policy, Runtime& runtime)
      : selector(fabric, policy, runtime) {}

  PathSelector selector;
  /// Bulk requests that wait for credits: one FIFO queue for each direction, so that the oldest
  /// work ends first.
  std::array<std::list<const Errand*>, 2> queues;
  /// The longest silence within recent successful attempts, as a decaying maximum.
  std::optional<Duration> usual_silence;
  /// The moving average of the time that small downloads take, and how many have finished.
  Duration usual_small_download{};
  std::int64_t small_downloads = 0;
  /// Limits hedges against a server that may only be slow. Each costs 1, which is refunded if the
  /// hedge proves to have been needed.
  double race_allowance = 2;
  Instant last_progress;
  Instant last_answer;
};

/// The retry and hedging policy of one request. It waits for a path, retries failed attempts,
/// hedges an attempt that has stalled or is one of the slow last ones, and gives up at the policy's
/// limits. It only decides: its owner moves the bytes, calls next() every few milliseconds, and
/// lets only one thread at a time use the RequestScheduler and its requests.
class Errand {
 public:
  static constexpr std::size_t slots = 2;

  struct Step {
    enum class Kind : std::uint8_t { wait, launch, drop, give_up };
    Kind kind = Kind::wait;
    std::size_t slot = 0;
    std::size_t path = 0;
  };

  Errand(Yard& yard, Demand demand);
  Errand(const Errand&) = delete;
  ~Errand();

  /// Returns the owner's next action. Call it repeatedly, until it returns `wait` or `give_up`.
  Step next();
  void advance(std::size_t slot, std::uint64_t moved_bytes);
  /// Reports how the attempt in a slot ended. After `answered` the request is over, and the owner
  /// drops the other attempt.
  void end(std::size_t slot, Outcome outcome, std::string cause = {});

  /// After `give_up`: the limit that was reached and what was tried, for the error message.
  [[nodiscard]] std::string post_mortem() const;

 private:
  enum class Trouble : std::uint8_t { none, slow, late, silent, cut_off };

  struct Slot {
    Flight flight;
    std::uint64_t offset = 0;  ///< Of the attempt's first byte, if the request resumes.
    Instant next_doubt;
    Trouble raced_for = Trouble::none;
  };

  Step first_flight();
  Step second_flight(std::size_t slot);
  Step settle_race();
  Step launch(std::size_t slot, std::size_t path);
  Step drop(std::size_t slot);
  Trouble examine(Slot& slot);
  [[nodiscard]] bool is_small_download() const;
  [[nodiscard]] bool is_late(const Flight& flight) const;
  void win(std::size_t slot);
  void leave_queue();
  [[nodiscard]] bool is_out_of_time() const;
  [[nodiscard]] bool is_worth_racing(const Flight& flight, std::size_t path) const;
  [[nodiscard]] std::uint64_t bytes_to_move() const { return demand_.bytes - resume_offset_; }
  [[nodiscard]] Instant now() const { return selector_.runtime().now(); }

  Yard& yard_;
  PathSelector& selector_;
  Demand demand_;
  std::list<const Errand*>& queue_;
  std::optional<std::list<const Errand*>::iterator> place_;
  std::array<std::optional<Slot>, slots> slots_;
  std::vector<std::size_t> tried_;
  std::uint64_t resume_offset_ = 0;
  unsigned resends_ = 0;
  unsigned refusals_ = 0;
  Instant last_progress_;
  Instant not_before_;
  std::optional<Instant> refused_since_;
  std::string last_cause_;
};

}  // namespace railyard
