#include "net/simulation.hpp"

#include <algorithm>
#include <list>
#include <numeric>

namespace railyard::simulation {
namespace {

constexpr Duration tick = 20ms;
constexpr Duration min_retransmission_timeout = 200ms;
constexpr Duration max_run = 1000s;

/// An attempt, as the network sees it.
struct Stream {
  std::size_t path = 0;
  double bytes = 0;
  double moved = 0;
  double speed = 0;
  Duration wakes{};  ///< Nothing happens to it before then.
  std::optional<Duration> stalled_since;
  bool all_sent = false;
};

struct Call {
  Call(RequestScheduler& scheduler, const RequestOptions& options) : request(scheduler, options) {}

  HedgedRequest request;
  std::array<std::optional<Stream>, HedgedRequest::slots> streams;
  double received = 0;  ///< Where a second try at a download starts.
};

struct ProbeResult {
  Probe probe;
  Duration due;
  Duration took;
  std::string failure;
};

class World {
 public:
  explicit World(const Scenario& scenario)
      : scenario_(scenario),
        clock_(scenario.seed),
        path_set_(path_set_of(scenario)),
        scheduler_(path_set_, scenario.policy, loads_, clock_),
        health_(scheduler_.selector.health()),
        report_{.rail_bytes = std::vector<double>(scenario.rails),
                .gateway_bytes = std::vector<double>(scenario.gateways),
                .back_in_use = std::vector<std::optional<Duration>>(scenario.rails)} {}

  Report run() {
    while (report_.error.empty() && (answered_ < scenario_.requests || now_ < scenario_.linger)) {
      if (now_ >= next_change_) apply_faults();
      probe();
      decide();
      for (const Event& event : health_.take_events()) report_.news.push_back(event.message);
      if (flow_changed_) share_links();
      clock_.sleep(tick);
      now_ += tick;
      calls_.remove_if([&](Call& call) { return carry(call, 0) || carry(call, 1); });
      if (now_ > max_run) report_.error = "the run does not end";
    }
    calls_.clear();
    const auto& carried = report_.rail_bytes;
    report_.duplicate_share = std::reduce(carried.begin(), carried.end()) / scenario_.bytes() - 1;
    const auto is_unloaded = [&](const Rail& rail) {
      const auto& [up, down] = loads_.of(rail.name);
      return up == 0 && down == 0;
    };
    report_.credits_returned = scheduler_.selector.is_idle() &&
                               std::ranges::all_of(path_set_.rails, is_unloaded) &&
                               scheduler_.queues[0].empty() && scheduler_.queues[1].empty();
    return report_;
  }

 private:
  static PathSet path_set_of(const Scenario& scenario) {
    PathSet path_set = full_mesh(scenario.rails, scenario.gateways);
    for (std::size_t rail = 0; rail < scenario.distances.size(); ++rail) {
      path_set.rails[rail].distance = scenario.distances[rail];
    }
    return path_set;
  }

  [[nodiscard]] bool has(std::size_t path, Ailment ailment) const {
    return (active_faults_[path] >> static_cast<unsigned>(ailment) & 1U) != 0;
  }
  [[nodiscard]] bool is_cut(std::size_t path) const {
    return has(path, Ailment::silent) || has(path, Ailment::link_down);
  }

  void apply_faults() {
    active_faults_.assign(path_set_.paths.size(), 0);
    link_speeds_.assign(scenario_.rails + scenario_.gateways, link_speed);
    path_speeds_.assign(path_set_.paths.size(), scenario_.connection_speed);
    next_change_ = for_ever;
    for (const Fault& fault : scenario_.faults) {
      if (fault.until > now_) {
        next_change_ = std::min(next_change_, fault.from > now_ ? fault.from : fault.until);
      }
      if (fault.from <= now_ && now_ < fault.until) apply(fault);
    }
    for (std::size_t rail = 0; rail < scenario_.rails; ++rail) {
      health_.set_link(rail, !has(rail * scenario_.gateways, Ailment::link_down));
    }
    std::ranges::fill(report_.back_in_use, std::nullopt);
    flow_changed_ = true;
  }

  void apply(const Fault& fault) {
    const bool slow = fault.ailment == Ailment::slow;
    if (slow && fault.rail.has_value() != fault.gateway.has_value()) {
      link_speeds_[fault.rail ? *fault.rail : scenario_.rails + *fault.gateway] = link_speed / 10;
      return;
    }
    for (std::size_t path = 0; path < path_set_.paths.size(); ++path) {
      const auto& [rail, gateway, source] = path_set_.paths[path];
      if (fault.rail.value_or(rail) != rail || fault.gateway.value_or(gateway) != gateway) continue;
      active_faults_[path] |= 1U << static_cast<unsigned>(fault.ailment);
      if (slow) path_speeds_[path] = scenario_.connection_speed / 10;
    }
  }

  void probe() {
    for (const Probe& probe : health_.tick()) {
      const bool asks = probe.kind == Probe::Kind::request;
      const Duration took = scenario_.round_trip * (asks ? 2 : 1);
      if (is_cut(probe.path) || (asks && has(probe.path, Ailment::hung))) {
        if (asks) probes_.push_back({probe, now_ + Probe::timeout, Probe::timeout, "no answer"});
      } else if (has(probe.path, Ailment::refusing)) {
        probes_.push_back({probe, now_ + took, took, "Connection refused"});
      } else {
        const bool fails = asks && has(probe.path, Ailment::erring);
        probes_.push_back({probe, now_ + took, took, fails ? "HTTP 500" : ""});
      }
    }
    probes_.remove_if([&](const ProbeResult& result) {
      if (result.due <= now_) health_.probe_ended(result.probe, result.took, result.failure);
      return result.due <= now_;
    });
  }

  void decide() {
    while (calls_.size() < scenario_.concurrency &&
           answered_ + calls_.size() < scenario_.requests) {
      calls_.emplace_back(scheduler_, RequestOptions{.direction = scenario_.direction,
                                                     .bytes = scenario_.request_bytes,
                                                     .resumes = is_download(),
                                                     .long_running = scenario_.patient});
    }
    for (Call& call : calls_) {
      while (follow(call, call.request.next())) {
      }
    }
  }

  bool follow(Call& call, const HedgedRequest::Step& step) {
    using Kind = HedgedRequest::Step::Kind;
    if (step.kind == Kind::give_up) {
      report_.error = call.request.failure_summary();
      report_.seconds = to_seconds(now_);
    }
    if (step.kind == Kind::wait || step.kind == Kind::give_up) return false;
    flow_changed_ = true;
    call.streams[step.slot].reset();
    if (step.kind == Kind::launch) {
      ++report_.flights;
      call.streams[step.slot] = {
          .path = step.path,
          .bytes = static_cast<double>(scenario_.request_bytes) - call.received,
          .wakes = now_ + scenario_.round_trip + (is_download() ? think() : 0s)};
    }
    return true;
  }

  [[nodiscard]] bool is_download() const { return scenario_.direction == Direction::down; }
  Duration think() { return clock_.jitter(scenario_.think_time); }

  // Max-min fair, as TCP roughly is: the most constrained streams get their share first.
  void share_links() {
    flow_changed_ = false;
    std::vector<Stream*> open;
    std::vector<double> spare = link_speeds_;
    std::vector<int> users(spare.size());
    const auto links_of = [&](const Stream* stream) {
      return std::pair(stream->path / scenario_.gateways,
                       scenario_.rails + stream->path % scenario_.gateways);
    };
    for (Call& call : calls_) {
      for (auto& stream : call.streams) {
        if (!stream) continue;
        stream->speed = 0;
        if (stream->all_sent || stream->stalled_since) continue;
        flow_changed_ = flow_changed_ || stream->wakes > now_ + tick;
        if (stream->wakes > now_ + tick) continue;
        const auto [rail, gateway] = links_of(open.emplace_back(&*stream));
        ++users[rail];
        ++users[gateway];
      }
    }
    while (!open.empty()) {
      double least = link_speed;
      for (Stream* stream : open) {
        const auto [rail, gateway] = links_of(stream);
        stream->speed =
            std::min(std::min(spare[rail] / users[rail], spare[gateway] / users[gateway]),
                     path_speeds_[stream->path]);
        least = std::min(least, stream->speed);
      }
      std::erase_if(open, [&](const Stream* stream) {
        if (stream->speed > least + 1) return false;
        const auto [rail, gateway] = links_of(stream);
        spare[rail] -= stream->speed;
        spare[gateway] -= stream->speed;
        --users[rail];
        --users[gateway];
        return true;
      });
    }
  }

  // One tick of a stream. Returns whether the call has its answer.
  bool carry(Call& call, std::size_t slot) {
    if (!call.streams[slot]) return false;
    Stream& stream = *call.streams[slot];
    if (stream.wakes <= now_ && !stalls(stream)) {
      if (has(stream.path, Ailment::refusing)) {
        const Outcome outcome = stream.moved == 0 ? Outcome::unreachable : Outcome::failed;
        return end(call, slot, outcome, "Connection refused");
      }
      if (is_download() ? stream.moved == 0 : stream.all_sent) {
        if (has(stream.path, Ailment::erring)) return end(call, slot, Outcome::failed, "HTTP 500");
        if (has(stream.path, Ailment::busy) && clock_.random() % 2 == 0) {
          return end(call, slot, Outcome::busy, "HTTP 503 SlowDown");
        }
      }
      if (stream.all_sent) return end(call, slot, Outcome::answered);
      move_bytes(call, stream);
    }
    call.request.advance(slot, static_cast<std::uint64_t>(stream.moved));
    return stream.all_sent && is_download() && end(call, slot, Outcome::answered);
  }

  // A stream that was cut off comes back only when TCP next tries, which it does ever more rarely.
  bool stalls(Stream& stream) {
    const bool stalled = is_cut(stream.path) || has(stream.path, Ailment::hung);
    if (stalled != stream.stalled_since.has_value()) {
      stream.stalled_since = stalled ? std::optional(now_) : std::nullopt;
      flow_changed_ = true;
    }
    if (is_cut(stream.path)) {
      stream.wakes = now_ + min_retransmission_timeout + (now_ - *stream.stalled_since);
    }
    return stalled;
  }

  void move_bytes(Call& call, Stream& stream) {
    const double gain = std::min(stream.speed * to_seconds(tick), stream.bytes - stream.moved);
    const Path& path = path_set_.paths[stream.path];
    report_.rail_bytes[path.rail] += gain;
    report_.gateway_bytes[path.endpoint] += gain;
    if (!report_.back_in_use[path.rail]) report_.back_in_use[path.rail] = now_;

    stream.moved += gain;
    const double left = stream.bytes - stream.moved;
    if (is_download()) {
      call.received = std::max(call.received, static_cast<double>(scenario_.request_bytes) - left);
    }
    if (left >= 1) return;
    stream.moved = stream.bytes;
    stream.all_sent = flow_changed_ = true;
    stream.wakes = now_ + think();
  }

  bool end(Call& call, std::size_t slot, Outcome outcome, std::string cause = {}) {
    call.streams[slot].reset();
    call.request.end(slot, outcome, std::move(cause));
    flow_changed_ = true;
    if (outcome != Outcome::answered) return false;
    ++answered_;
    report_.seconds = to_seconds(now_);
    return true;
  }

  const Scenario& scenario_;
  VirtualClock clock_;
  PathSet path_set_;
  RailLoads loads_;
  RequestScheduler scheduler_;
  Health& health_;
  Report report_;

  Duration now_{};
  Duration next_change_{};
  std::vector<unsigned> active_faults_;  ///< For each path, one bit for each kind of fault.
  std::vector<double> link_speeds_;      ///< The rails', then the gateways'.
  std::vector<double> path_speeds_;      ///< Of one connection.
  bool flow_changed_ = false;
  std::list<ProbeResult> probes_;
  std::list<Call> calls_;
  std::size_t answered_ = 0;
};

}  // namespace

PathSet full_mesh(std::size_t rails, std::size_t endpoints) {
  PathSet path_set;
  for (std::size_t endpoint = 0; endpoint < endpoints; ++endpoint) {
    path_set.endpoints.push_back({"gw" + std::to_string(endpoint)});
  }
  for (std::size_t rail = 0; rail < rails; ++rail) {
    path_set.rails.push_back({"rail" + std::to_string(rail)});
    for (std::size_t endpoint = 0; endpoint < endpoints; ++endpoint) {
      path_set.paths.push_back({rail, endpoint});
    }
  }
  return path_set;
}

Report run(const Scenario& scenario) { return World(scenario).run(); }

}  // namespace railyard::simulation
