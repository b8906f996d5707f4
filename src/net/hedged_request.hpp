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
  answered,     ///< The server's last word, whether the caller likes it or not.
  busy,         ///< It asks for less load, which is no fault of the path.
  failed,       ///< Reset, cut short or a server error.
  unreachable,  ///< No connection, so nothing was sent.
};

class Errand;

/// What the errands on one fabric share.
struct Yard {
  Yard(const Fabric& fabric, const PathPolicy& policy, Runtime& runtime)
      : selector(fabric, policy, runtime) {}

  PathSelector selector;
  /// Bulk requests get credits in turn, so that the oldest work ends first.
  std::array<std::list<const Errand*>, 2> queues;
  /// How long servers have lately been silent in requests that ended well.
  std::optional<Duration> usual_silence;
  /// How long small downloads have lately taken, and how many have ended.
  Duration usual_small_download{};
  std::int64_t small_downloads = 0;
  /// Bounds the races against a server that may only be thinking. One that is won costs nothing.
  double race_allowance = 2;
  Instant last_progress;
  Instant last_answer;
};

/// One request, from its first flight to its answer: waits for a path, retries, races a flight that
/// has stalled or is one of the slow last ones, and gives up. It only decides; its owner moves the
/// bytes, calls next() every few milliseconds, and keeps the yard to one thread at a time.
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

  /// Call until it says to wait.
  Step next();
  void advance(std::size_t slot, std::uint64_t moved_bytes);
  /// After `answered` the errand is over, and the owner drops the other flight.
  void end(std::size_t slot, Outcome outcome, std::string cause = {});

  /// Why it gave up, and what it tried.
  [[nodiscard]] std::string post_mortem() const;

 private:
  enum class Trouble : std::uint8_t { none, slow, late, silent, cut_off };

  struct Slot {
    Flight flight;
    std::uint64_t offset = 0;  ///< Of its first byte, if the request resumes.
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
