#include "container/format/commit_queue.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "cluster/rendezvous.hpp"

namespace railyard {
namespace {

constexpr std::string_view turn_folder = ".railyard/work/turns/";
constexpr Duration shortest_turn = 500ms;
constexpr Duration longest_turn = 120s;
constexpr Duration usual_turn = 20ms;
constexpr Duration longest_doze = 250ms;

std::optional<std::uint64_t> number_of_place(std::string_view key) {
  const auto pieces = split(name_in_parent(key), '-');
  return pieces.size() == 2 && !is_folder_key(key) ? parse_unsigned(pieces.front()) : std::nullopt;
}

}  // namespace

Turn::~Turn() {
  if (has_queued()) try_to(context_, "leave the queue", [&] { store_.remove({key_}); });
}

std::vector<std::string> Turn::places_ahead() {
  std::vector<ObjectInfo> places;
  std::int64_t latest_ns = 0;
  store_.list(turn_folder, Listing::folder, [&](const ObjectInfo& info) {
    latest_ns = std::max(latest_ns, info.attributes.modified_ns);
    if (number_of_place(info.key) && (!has_queued() || info.key < key_)) places.push_back(info);
    return true;
  });
  // Age is measured by the store's own clock, so that all tickets of a killed job expire together.
  const std::int64_t oldest_ns = latest_ns - longest_turn.count();
  std::vector<std::string> ahead;
  std::vector<std::string> abandoned;
  for (const ObjectInfo& place : places)
    (place.attributes.modified_ns < oldest_ns ? abandoned : ahead).push_back(place.key);
  if (!abandoned.empty()) store_.remove(abandoned);
  return ahead;
}

void Turn::await(Duration attempt) { wait_behind(places_ahead(), attempt); }

void Turn::await_others(Duration attempt) {
  if (auto ahead = places_ahead(); !ahead.empty()) wait_behind(std::move(ahead), attempt);
}

bool Turn::has_overstayed(const std::string& place, Duration first_for) {
  if (first_for < shortest_turn) return false;
  const std::uint64_t wanted_ns = parse_unsigned(store_.get(place).value_or("")).value_or(0);
  return first_for > longest_turn || static_cast<std::uint64_t>(first_for.count()) > wanted_ns;
}

void Turn::wait_behind(std::vector<std::string> ahead, Duration attempt) {
  Runtime& runtime = context_.runtime;
  if (!has_queued()) {
    const std::uint64_t last = ahead.empty() ? 0 : number_of_place(ahead.back()).value_or(0);
    key_ = fmt::format("{}{:012}-{}", turn_folder, last + 1, runtime.random_id());
  }
  store_.put_note(key_, std::to_string((shortest_turn + 4 * attempt).count()));

  const Instant joined = runtime.now();
  const auto at_first = static_cast<std::int64_t>(ahead.size());
  std::string first;
  Instant first_since;
  while (!ahead.empty()) {
    if (std::exchange(first, ahead.front()) != ahead.front()) first_since = runtime.now();
    if (has_overstayed(first, runtime.now() - first_since)) store_.remove({first});

    // Poll seldom while far from the front, but wake early rather than hold up the writers behind.
    const auto left = static_cast<std::int64_t>(ahead.size());
    const Duration each = (runtime.now() - joined + std::min(attempt, usual_turn)) /
                          (std::max<std::int64_t>(at_first - left, 0) + 1);
    const Duration doze = left > 1 ? each * (left - 1) * 2 / 3 : each / 6;
    runtime.sleep(std::clamp<Duration>(doze, 1ms, longest_doze + left * 1ms), context_.stop);
    if (left > 1) {
      ahead = places_ahead();
    } else if (!store_.get(first)) {
      return;
    }
    if (ahead.size() == 1) get_ready_();
  }
}

}  // namespace railyard
