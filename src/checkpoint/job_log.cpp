#include "checkpoint/job_log.hpp"

#include <fmt/core.h>

namespace railyard::checkpoint {
namespace {

constexpr Duration min_stall = 1ms;
constexpr Duration long_stall = 2s;

}  // namespace

JobLog::JobLog(const Context& context, bool is_leader, const std::string& container)
    : context_(context),
      log_(is_leader ? context.log : Logger::none()),
      container_(container),
      began_(context.runtime.now()) {
  log_.record({.kind = "job",
               .message = fmt::format("a job on {} begins", container),
               .details = {{"destination", container}, {"state", "begun"}}});
}

void JobLog::end_stall(std::string_view dataset, std::string_view cause) {
  record_stall(dataset, cause, Duration::max());
}

void JobLog::end_unexpected_stall(std::string_view dataset, std::string_view cause) {
  record_stall(dataset, cause, long_stall);
}

void JobLog::record_stall(std::string_view dataset, std::string_view cause, Duration notice_after) {
  const Duration duration = context_.runtime.now() - stalled_since_;
  stalled_since_ += duration;
  if (duration < min_stall) return;
  log_.record(
      {.kind = "stall",
       .message = fmt::format("the job has stalled for {:.3f} s{}{}, for {}", to_seconds(duration),
                              dataset.empty() ? "" : " at ", dataset, cause),
       .name = std::string(dataset),
       .duration = duration,
       .details = {{"cause", std::string(cause)}}},
      duration >= notice_after ? LogLevel::notices : LogLevel::phases);
}

void JobLog::begin_restart() { restart_began_ = restart_began_.value_or(context_.runtime.now()); }

void JobLog::end_restart(const Restart::Offer& offer) {
  const Instant now = context_.runtime.now();
  const Duration duration = now - std::exchange(restart_began_, std::nullopt).value_or(now);
  const std::string source = offer.is_cached ? "cache" : "container";
  log_.record({.kind = "restart",
               .message = fmt::format("restarted from {} in the {}: {}", offer.name, source,
                                      format_rate(offer.bytes, duration)),
               .name = offer.name,
               .bytes = offer.bytes,
               .duration = duration,
               .details = {{"source", source}}});
}

void JobLog::end_job() {
  const Duration duration = context_.runtime.now() - began_;
  log_.record({.kind = "job",
               .message = fmt::format("the job on {} has finished after {:.1f} s", container_,
                                      to_seconds(duration)),
               .duration = duration,
               .details = {{"destination", container_}, {"state", "finished"}}});
}

}  // namespace railyard::checkpoint
