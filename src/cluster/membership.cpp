#include "cluster/membership.hpp"

#include <algorithm>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

constexpr std::size_t max_ranges_named = 64;

struct AssignmentRecord {
  std::uint32_t node_number = 0;
  std::vector<std::uint32_t> ranks;

  static void fields(auto& self, auto& codec) { codec(self.node_number, self.ranks); }
};

std::string assignment_key(const Crew& crew, const std::string& node) {
  return fmt::format("{}places/{}", crew.launch().folder(), team_name(crew, node));
}

[[noreturn]] void fail_missing(const Crew& crew, std::vector<std::uint32_t> ranks,
                               std::string_view what_happened) {
  std::ranges::sort(ranks);
  fail(ErrorKind::failed,
       "missing {} {}: {} for {:g} s (--wait), and no other node has their files; run the same "
       "command again on all nodes",
       ranks.size() == 1 ? "rank" : "ranks", format_ranks(ranks), what_happened,
       to_seconds(crew.worker().wait));
}

}  // namespace

std::string team_name(const Crew& crew, const std::string& node) {
  return subfolder_for(crc32c(node) % crew.worker().size) + short_digest(node);
}

std::string format_ranks(const std::vector<std::uint32_t>& sorted_ranks) {
  std::vector<std::string> ranges;
  for (auto first = sorted_ranks.begin(); first != sorted_ranks.end(); ++first) {
    if (ranges.size() == max_ranges_named) return join(ranges, ",") + ",...";
    const std::uint32_t low = *first;
    while (std::next(first) != sorted_ranks.end() && *std::next(first) == *first + 1) ++first;
    ranges.push_back(low == *first ? std::to_string(low) : fmt::format("{}-{}", low, *first));
  }
  return join(ranges, ",");
}

std::vector<Node> gather_membership(Crew& crew) {
  const Runtime& runtime = crew.context().runtime;
  std::map<std::uint32_t, std::string> members;
  for (Instant last_arrival = runtime.now();; crew.pause(last_arrival)) {
    const std::size_t before = members.size();
    const Instant asked = runtime.now();
    read_members(crew.store(), crew.launch(), members);
    if (members.size() == crew.worker().size) break;
    if (members.size() > before) last_arrival = runtime.now();
    if (asked - last_arrival < crew.worker().wait) continue;
    std::vector<std::uint32_t> missing;
    for (std::uint32_t rank = 0; rank < crew.worker().size; ++rank) {
      if (!members.contains(rank)) missing.push_back(rank);
    }
    fail_missing(crew, missing, fmt::format("not seen at {}", crew.store().url("")));
  }

  std::vector<Node> nodes;
  std::map<std::string, std::size_t> numbers;
  for (const auto& [rank, name] : members) {
    const auto [number, first] = numbers.try_emplace(name, nodes.size());
    if (first) nodes.push_back({name});
    nodes[number->second].ranks.push_back(rank);
  }
  return nodes;
}

std::vector<std::string> gather(Crew& crew, const std::vector<Node>& nodes, std::string_view what) {
  std::vector<std::optional<std::string>> found(nodes.size());
  const Instant began = crew.context().runtime.now();
  for (;; crew.pause(began)) {
    std::vector<char> silent(nodes.size());
    parallel_for(nodes.size(), crew.store().traits().concurrency, [&](std::size_t number) {
      if (found[number]) return;
      const auto is_silent = [&](std::uint32_t rank) {
        return crew.claims().is_lost(rank, crew.worker().wait);
      };
      const Node& node = nodes[number];
      silent[number] =
          std::ranges::count_if(node.ranks, is_silent) == std::ssize(node.ranks) ? 1 : 0;
      found[number] = crew.result_of(Team{crew, team_name(crew, node.name)}.task(what));
    });

    std::vector<std::uint32_t> missing;
    bool any_at_work = false;
    for (std::size_t number = 0; number < nodes.size(); ++number) {
      if (found[number]) continue;
      any_at_work = any_at_work || silent[number] == 0;
      std::ranges::copy(nodes[number].ranks, std::back_inserter(missing));
    }
    if (missing.empty()) break;
    // The live nodes finish first, so that a rerun has only the dead ones' files to send.
    if (!any_at_work) fail_missing(crew, missing, "dead or hung");
  }

  std::vector<std::string> results;
  results.reserve(found.size());
  for (auto& result : found) results.push_back(std::move(result).value());
  return results;
}

void publish_assignments(Crew& crew, const std::vector<Node>& nodes) {
  parallel_for(nodes.size(), crew.store().traits().concurrency, [&](std::size_t number) {
    const AssignmentRecord record{static_cast<std::uint32_t>(number), nodes[number].ranks};
    crew.store().put_unsynced(assignment_key(crew, nodes[number].name), to_frame(encode(record)));
  });
}

NodeAssignment own_assignment(Crew& crew) {
  const WorkerSetup& worker = crew.worker();
  const std::string key = assignment_key(crew, worker.node);
  const auto content = read_framed(crew.store(), key);
  if (!content) throw TransferStateLost(crew.store().url(key));
  const auto [number, ranks] = decode<AssignmentRecord>(*content, crew.store().url(key));
  const auto position =
      static_cast<std::uint32_t>(std::ranges::find(ranks, worker.rank) - ranks.begin());
  return {number,
          {crew, team_name(crew, worker.node), position, static_cast<std::uint32_t>(ranks.size())}};
}

}  // namespace railyard
