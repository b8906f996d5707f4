#include "container/format/commit_queue.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "cluster/rendezvous.hpp"

namespace railyard {
namespace {

constexpr std::string_view ticket_folder = ".railyard/work/turns/";
constexpr Duration min_ticket_timeout = 500ms;
constexpr Duration max_ticket_timeout = 120s;
// Handing over from one writer to the next takes longer than a commit, so a few race at a time. No
// more than these can pass the first.
constexpr std::uint64_t racing_tickets = 4;
constexpr Duration typical_commit_time = 20ms;
constexpr Duration max_ticket_poll_interval = 250ms;

std::optional<std::uint64_t> number_of_ticket(std::string_view key) {
  const auto pieces = split(name_in_parent(key), '-');
  return pieces.size() == 2 && !is_folder_key(key) ? parse_unsigned(pieces.front()) : std::nullopt;
}

}  // namespace

CommitQueue::~CommitQueue() {
  try {
    if (has_queued()) best_effort(context_, "leave the queue", [&] { store_.remove({key_}); });
  } catch (...) {  // NOLINT(bugprone-empty-catch): a ticket that is left behind expires.
  }
}

std::vector<std::string> CommitQueue::tickets_ahead() {
  std::vector<ObjectInfo> tickets;
  std::int64_t latest_ns = 0;
  store_.list(ticket_folder, Listing::folder, [&](const ObjectInfo& info) {
    latest_ns = std::max(latest_ns, info.attributes.modified_ns);
    if (number_of_ticket(info.key) && (!has_queued() || info.key < key_)) tickets.push_back(info);
    return true;
  });
  // Age is measured by the store's own clock, so that all tickets of a killed job expire together.
  const std::int64_t oldest_ns = latest_ns - max_ticket_timeout.count();
  std::vector<std::string> ahead;
  std::vector<std::string> abandoned;
  for (const ObjectInfo& ticket : tickets)
    (ticket.attributes.modified_ns < oldest_ns ? abandoned : ahead).push_back(ticket.key);
  if (!abandoned.empty()) store_.remove(abandoned);
  return ahead;
}

bool CommitQueue::await(Duration attempt) {
  // A slow writer renews its ticket, which the others would else remove.
  if (admitted_at_ && context_.runtime.now() - *admitted_at_ < min_ticket_timeout) return false;
  wait_behind(tickets_ahead(), racing_tickets, attempt);
  return true;
}

void CommitQueue::await_others(Duration attempt, bool all) {
  if (auto ahead = tickets_ahead(); !ahead.empty())
    wait_behind(std::move(ahead), all ? 1 : racing_tickets, attempt);
}

bool CommitQueue::has_expired(const std::string& ticket, Duration first_for) {
  if (first_for < min_ticket_timeout) return false;
  const std::uint64_t wanted_ns = parse_unsigned(store_.get(ticket).value_or("")).value_or(0);
  return first_for > max_ticket_timeout ||
         static_cast<std::uint64_t>(first_for.count()) > wanted_ns;
}

void CommitQueue::wait_behind(std::vector<std::string> ahead, std::uint64_t admitted,
                              Duration attempt) {
  Runtime& runtime = context_.runtime;
  if (!has_queued()) {
    const std::uint64_t last = ahead.empty() ? 0 : number_of_ticket(ahead.back()).value_or(0);
    key_ = fmt::format("{}{:012}-{}", ticket_folder, last + 1, runtime.random_id());
  }
  store_.put_unsynced(key_, std::to_string((min_ticket_timeout + 4 * attempt).count()));

  const Instant joined = runtime.now();
  const auto at_first = static_cast<std::int64_t>(ahead.size());
  std::string first;
  Instant first_since;
  const auto distance = [&] {
    return ahead.empty() ? 0 : number_of_ticket(key_).value() - number_of_ticket(ahead[0]).value();
  };
  while (distance() >= admitted) {
    if (std::exchange(first, ahead.front()) != ahead.front()) first_since = runtime.now();
    if (has_expired(first, runtime.now() - first_since)) store_.remove({first});

    // Poll seldom while far from the front, but wake early rather than hold up the writers behind.
    const auto left = static_cast<std::int64_t>(ahead.size());
    const Duration each = (runtime.now() - joined + std::min(attempt, typical_commit_time)) /
                          (std::max<std::int64_t>(at_first - left, 0) + 1);
    const auto to_go = static_cast<std::int64_t>(std::min(distance() - admitted, ahead.size()));
    const Duration sleep_time = to_go > 0 ? each * to_go * 2 / 3 : each / 6;
    runtime.sleep(std::clamp<Duration>(sleep_time, 1ms, max_ticket_poll_interval + left * 1ms),
                  context_.stop);
    ahead = tickets_ahead();
  }
  admitted_at_ = runtime.now();
}

}  // namespace railyard
