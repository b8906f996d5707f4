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
  key_busy,     ///< As `busy`, but the limit is on one key, so no window shrinks.
  failed,       ///< Reset, cut short or a server error.
  unreachable,  ///< No connection, so nothing was sent.
};

class HedgedRequest;

/// The state that all hedged requests on one PathSet share.
struct RequestScheduler {
  RequestScheduler(const PathSet& path_set, const PathPolicy& policy, RailLoads& loads,
                   Runtime& runtime)
      : selector(path_set, policy, loads, runtime) {}

  PathSelector selector;
  /// Bulk requests that wait for credits: one FIFO queue for each direction, so that the oldest
  /// work ends first.
  std::array<std::list<const HedgedRequest*>, 2> queues;
  /// The longest silence within recent successful attempts, as a decaying maximum.
  std::optional<Duration> usual_silence;
  /// The moving average of the time that small downloads take, and how many have finished.
  Duration usual_small_download{};
  std::int64_t small_downloads = 0;
  /// Limits hedges against a server that may only be slow. Each costs 1, which is refunded if the
  /// hedge proves to have been needed.
  double hedge_budget = 2;
  Instant last_progress;
  Instant last_answer;
};

/// The retry and hedging policy of one request. It waits for a path, retries failed attempts,
/// hedges an attempt that has stalled or is one of the slow last ones, and gives up at the policy's
/// limits. It only decides: its owner moves the bytes, calls next() every few milliseconds, and
/// lets only one thread at a time use the RequestScheduler and its requests.
class HedgedRequest {
 public:
  static constexpr std::size_t slots = 2;

  struct Step {
    enum class Kind : std::uint8_t { wait, launch, drop, give_up };
    Kind kind = Kind::wait;
    std::size_t slot = 0;
    std::size_t path = 0;
  };

  HedgedRequest(RequestScheduler& scheduler, RequestOptions options);
  HedgedRequest(const HedgedRequest&) = delete;
  ~HedgedRequest();

  /// Returns the owner's next action. Call it repeatedly, until it returns `wait` or `give_up`.
  Step next();
  void advance(std::size_t slot, std::uint64_t moved_bytes);
  /// Reports how the attempt in a slot ended. After `answered` the request is over, and the owner
  /// drops the other attempt.
  void end(std::size_t slot, Outcome outcome, std::string cause = {});

  /// Whether it waits for a credit.
  [[nodiscard]] bool is_queued() const { return queue_position_.has_value(); }
  /// After `give_up`: the limit that was reached and what was tried, for the error message.
  [[nodiscard]] std::string failure_summary() const;

 private:
  enum class HedgeReason : std::uint8_t { none, slow, late, silent, cut_off };

  struct Slot {
    Attempt attempt;
    std::uint64_t offset = 0;  ///< Of the attempt's first byte, if the request resumes.
    Instant next_suspect_check;
    HedgeReason hedged_for = HedgeReason::none;
  };

  Step consider_attempt();
  Step consider_hedge(std::size_t slot);
  Step resolve_hedge();
  Step launch(std::size_t slot, std::size_t path);
  Step drop(std::size_t slot);
  HedgeReason check_for_stall(Slot& slot);
  [[nodiscard]] bool is_small_download() const;
  [[nodiscard]] bool is_late(const Attempt& attempt) const;
  void finish(std::size_t slot);
  void leave_queue();
  [[nodiscard]] bool is_out_of_time() const;
  [[nodiscard]] bool is_worth_hedging(const Attempt& attempt, std::size_t path) const;
  [[nodiscard]] std::uint64_t bytes_to_move() const { return options_.bytes - resume_offset_; }
  [[nodiscard]] Instant now() const { return selector_.runtime().now(); }

  RequestScheduler& scheduler_;
  PathSelector& selector_;
  RequestOptions options_;
  std::list<const HedgedRequest*>& queue_;
  std::optional<std::list<const HedgedRequest*>::iterator> queue_position_;
  std::array<std::optional<Slot>, slots> slots_;
  std::vector<std::size_t> tried_;
  std::uint64_t resume_offset_ = 0;
  unsigned retries_ = 0;
  unsigned busy_replies_ = 0;
  Instant last_progress_;
  Instant not_before_;
  std::optional<Instant> busy_since_;
  std::string last_cause_;
};

}  // namespace railyard
