#include "checkpoint/dataset.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "container/container.hpp"
#include "transfer/plan.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::uint64_t fragment_alignment_bytes = 4 * kib;
constexpr std::size_t max_escaped_bytes = 180;

}  // namespace

std::string Dataset::name() const { return unescape_name(tag.name); }

std::vector<Rank> Dataset::ranks_of(std::uint32_t part) const {
  std::vector<Rank> ranks;
  for (Rank rank = 0; rank < part_of_rank.size(); ++rank) {
    if (part_of_rank[rank] == part) ranks.push_back(rank);
  }
  return ranks;
}

PendingVersion Dataset::pending_version() const {
  return {.sequence = sequence_is_durable ? sequence : 0,
          .name = version_name_for(name()),
          .kind = std::string(is_output ? output_kind : checkpoint_kind),
          .origin = id,
          .plan = attempt,
          .crew = run,
          .nodes = parts,
          .files = files,
          .bytes = bytes,
          .placement = {.incremental = is_incremental},
          .dataset = tag,
          .attributes = attributes};
}

Extent FileRange::extent(std::uint32_t target, std::string key) const {
  return {.file_offset = offset,
          .length = length,
          .targets = {target},
          .key = std::move(key),
          .object = {entry.size},
          .stored_offset = offset,
          .stored_bytes = length,
          .block_bytes = checksums.empty() ? 0 : static_cast<std::uint32_t>(checksum_block_bytes),
          .checksums = checksums,
          .hashes = hashes};
}

std::vector<FileRange> cut_into_ranges(const Entry& entry, std::uint64_t max_bytes) {
  std::vector<FileRange> ranges;
  for (std::uint64_t offset = 0; offset == 0 || offset < entry.size; offset += max_bytes)
    ranges.push_back({entry, offset, std::min(max_bytes, entry.size - offset)});
  return ranges;
}

std::vector<Extent> RankFiles::logical_stream(std::uint32_t target,
                                              const std::string& folder) const {
  std::vector<Extent> extents;
  std::uint64_t position = 0;
  for (const FileRange& range : pieces) {
    if (range.length == 0) continue;
    extents.push_back(range.extent(target, folder + range.entry.path));
    extents.back().file_offset = std::exchange(position, position + range.length);
  }
  return extents;
}

const RankFiles* ParitySet::files_of(Rank rank) const {
  const auto found = std::ranges::find(members, rank, &RankFiles::rank);
  return found == members.end() || std::ranges::count(parity_only_members, rank) > 0 ? nullptr
                                                                                     : &*found;
}

std::uint64_t ParitySet::fragment_bytes() const {
  const std::uint64_t longest = std::ranges::max_element(members, {}, &RankFiles::bytes)->bytes;
  return std::max(divide_up(longest, code.data_fragments * fragment_alignment_bytes), 1UL) *
         fragment_alignment_bytes;
}

std::vector<ParitySet::Fragment> ParitySet::stripe(std::uint32_t stripe) const {
  const std::uint64_t size = fragment_bytes();
  const std::size_t count = members.size();
  const auto data_fragment = [&](std::size_t of_stripe, std::uint32_t fragment) {
    const RankFiles& member = members[(of_stripe + code.parity_fragments + fragment) % count];
    const std::uint64_t offset = std::min(fragment * size, member.bytes);
    return Fragment{member.rank, false, offset, std::min(size, member.bytes - offset)};
  };
  const auto parity_bytes = [&](std::size_t of_stripe) {
    std::uint64_t longest = 0;
    for (std::uint32_t fragment = 0; fragment < code.data_fragments; ++fragment) {
      longest = std::max(longest, data_fragment(of_stripe, fragment).bytes);
    }
    return longest;
  };

  std::vector<Fragment> fragments;
  for (std::uint32_t fragment = 0; fragment < code.data_fragments; ++fragment)
    fragments.push_back(data_fragment(stripe, fragment));
  for (std::uint32_t parity = 0; parity < code.parity_fragments; ++parity) {
    // A member's parity file has its fragment of its own stripe, then of the previous one, etc.
    std::uint64_t offset = 0;
    for (std::uint32_t later = 1; later <= parity; ++later) offset += parity_bytes(stripe + later);
    fragments.push_back(
        {members[(stripe + parity) % count].rank, true, offset, parity_bytes(stripe)});
  }
  return fragments;
}

std::uint32_t ParitySet::stripe_of(Rank rank, std::uint32_t fragment) const {
  const auto place = std::ranges::find(members, rank, &RankFiles::rank) - members.begin();
  return static_cast<std::uint32_t>((place + members.size() - code.parity_fragments - fragment) %
                                    members.size());
}

Survivors ParitySet::survivors(const std::vector<Fragment>& fragments,
                               const IsIntact& is_intact) const {
  Survivors chosen(code);
  for (std::uint32_t index = 0; index < fragments.size(); ++index) {
    if (fragments[index].bytes == 0 || is_intact(fragments[index])) chosen.add(index);
  }
  return chosen;
}

bool ParitySet::can_rebuild(Rank rank, const IsIntact& is_intact) const {
  if (!protects(rank)) return false;
  for (std::uint32_t lost = 0; lost < code.data_fragments; ++lost) {
    const auto fragments = stripe(stripe_of(rank, lost));
    if (fragments[lost].bytes > 0 && !survivors(fragments, is_intact).are_enough()) return false;
  }
  return true;
}

std::string escape_name(std::string_view name) {
  std::string escaped;
  for (const char letter : name) {
    const bool plain = letter > ' ' && letter <= '~' && letter != '%' && letter != '/' &&
                       letter != '\\' && (letter != '.' || !escaped.empty());
    escaped +=
        plain ? std::string(1, letter) : fmt::format("%{:02X}", static_cast<std::uint8_t>(letter));
  }
  return escaped;
}

std::string unescape_name(std::string_view escaped) {
  std::string name;
  for (std::size_t at = 0; at < escaped.size(); ++at) {
    auto byte = static_cast<std::uint8_t>(escaped[at]);
    if (byte == '%' && at + 2 < escaped.size()) {
      std::from_chars(&escaped[at + 1], &escaped[at + 2] + 1, byte, 16);
      at += 2;
    }
    name += static_cast<char>(byte);
  }
  return name;
}

std::string version_name_for(std::string_view name) {
  if (is_version_name(name)) return std::string(name);
  const std::string escaped = escape_name(name);
  if (escaped.size() <= max_escaped_bytes) return escaped;
  return fmt::format("{}-{}", escaped.substr(0, max_escaped_bytes), short_digest(name));
}

std::string name_for_restart(const PendingVersion& transfer) {
  return transfer.dataset.ranks > 0 ? unescape_name(transfer.dataset.name) : transfer.name;
}

}  // namespace railyard::checkpoint
