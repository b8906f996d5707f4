// To recover a cached dataset:
//
//   1. The ranks of each cache verify the files and parity in it, whichever rank wrote them.
//   2. The leader broadcasts who holds each rank's data, and whose manifest lists its files.
//   3. The parity sets of lost ranks are broadcast, and each rank is sent its RankFiles.
//   4. Each rank receives its logical stream, either copied or rebuilt from parity.
//   5. encode_and_mark() completes the new attempt, and verifies it against the old checksums.

#include "checkpoint/recover.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "checkpoint/encode.hpp"
#include "checkpoint/parity_pipeline.hpp"
#include "checkpoint/stream_io.hpp"
#include "cluster/membership.hpp"
#include "data/extents.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Rank nobody = ~0U;

/// What the caches still have of one rank's files and parity. `holder` is the rank that found it.
struct Remains {
  Rank rank = 0;
  Rank holder = nobody;
  bool has_stream = false;
  bool has_parity = false;
  /// The rank whose manifest has this rank's RankFiles: itself, or a member of its parity set.
  Rank informant = nobody;

  static void fields(auto& self, auto& codec) {
    codec(self.rank, self.holder, self.has_stream, self.has_parity, self.informant);
  }
};

struct Finding {
  Remains remains;
  std::vector<Rank> describes;
  std::string damage;

  static void fields(auto& self, auto& codec) { codec(self.remains, self.describes, self.damage); }
};

class Recovery {
 public:
  Recovery(Peers& peers, const Dataset& dataset, const Level& level, const Context& context)
      : peers_(peers),
        dataset_(dataset),
        level_(level),
        context_(context),
        shelf_(level.cache.folder_of(dataset), context) {}

  std::optional<Dataset> run() {
    std::vector<Finding> own;
    peers_.together([&] {
      if (level_.seat.keeps_cache()) shelf_.require_nothing_added(dataset_);
      own = inspect();
    });
    const auto findings = peers_.gather(own);
    table_ = peers_.announce<std::vector<Remains>>([&] { return tabulate(findings); });
    if (std::ranges::all_of(table_, [](const Remains& remains) {
          return remains.holder == remains.rank && remains.has_stream && remains.has_parity;
        })) {
      return dataset_;
    }

    const auto described = peers_.gather(sets_of_lost_ranks());
    sets_ = peers_.announce<std::vector<ParitySet>>([&] { return choose_sets(described); });
    const Share share = fetch_share();
    const auto is_near = [&](Rank other) {
      return level_.part_of_rank[other] == level_.part_of_rank[peers_.rank()];
    };
    if (!peers_.all(std::ranges::all_of(share.companions, is_near))) return std::nullopt;
    return rearrange(share);
  }

 private:
  std::vector<Finding> inspect() {
    std::vector<Finding> findings;
    std::size_t strangers = 0;
    for (const Rank rank : shelf_.ranks()) {
      if (rank >= peers_.size()) continue;
      const bool is_here = level_.part_of_rank[rank] == level_.part_of_rank[peers_.rank()];
      const Seat& seat = level_.seat;
      if (is_here ? rank != peers_.rank() : strangers++ % seat.sharers != seat.place) continue;
      auto manifest = shelf_.manifest(dataset_, rank);
      if (!manifest) continue;
      findings.push_back(inspect(*manifest));
      held_[rank] = std::move(*manifest);
    }
    return findings;
  }

  [[nodiscard]] Finding inspect(const Manifest& manifest) const {
    Finding finding{{manifest.share.rank, peers_.rank()}};
    const auto passes = [&](const auto& what) {
      try {
        shelf_.check(what);
        return true;
      } catch (const Error& error) {
        if (finding.damage.empty()) finding.damage = error.what();
        return false;
      }
    };
    finding.remains.has_stream = passes(manifest.share);
    finding.remains.has_parity = true;
    for (const auto& [set, parity] : manifest.memberships) {
      finding.remains.has_parity = passes(parity) && finding.remains.has_parity;
      for (const Share& member : set.members) {
        if (set.share_of(member.rank) != nullptr) finding.describes.push_back(member.rank);
      }
    }
    return finding;
  }

  std::vector<Remains> tabulate(const std::vector<std::vector<Finding>>& findings) {
    std::vector<Remains> table(peers_.size());
    for (Rank rank = 0; rank < table.size(); ++rank) table[rank].rank = rank;
    for (const auto& of_holder : findings) {
      for (const auto& [remains, describes, damage] : of_holder) {
        if (damage_.empty()) damage_ = damage;
        Remains& known = table[remains.rank];
        if (known.has_stream) continue;
        known = remains;
        known.informant = remains.rank;
        for (const Rank other : describes) {
          if (table[other].informant == nobody) table[other].informant = remains.rank;
        }
      }
    }
    return table;
  }

  [[nodiscard]] const Manifest* informing_on(const Remains& remains) const {
    const bool mine =
        remains.informant != nobody && table_[remains.informant].holder == peers_.rank();
    return mine ? &held_.at(remains.informant) : nullptr;
  }

  [[nodiscard]] std::vector<ParitySet> sets_of_lost_ranks() const {
    std::vector<ParitySet> sets;
    for (const Remains& remains : table_) {
      const Manifest* manifest = remains.has_stream ? nullptr : informing_on(remains);
      if (manifest == nullptr) continue;
      for (const auto& [set, parity] : manifest->memberships) {
        if (set.share_of(remains.rank) == nullptr) continue;
        for (Share& member : sets.emplace_back(set).members) member = {member.rank, member.bytes};
      }
    }
    return sets;
  }

  /// The numbers of the intact fragments to rebuild the stripe from. There may be too few.
  [[nodiscard]] std::vector<std::uint32_t> whole_cells(
      const ParitySet& set, const std::vector<ParitySet::Cell>& cells) const {
    std::vector<std::uint32_t> whole;
    for (std::uint32_t number = 0; number < cells.size() && whole.size() < set.code.data_cells;
         ++number) {
      const Remains& remains = table_[cells[number].rank];
      if (cells[number].bytes == 0 ||
          (cells[number].is_parity ? remains.has_parity : remains.has_stream)) {
        whole.push_back(number);
      }
    }
    return whole;
  }

  std::vector<ParitySet> choose_sets(const std::vector<std::vector<ParitySet>>& described) {
    std::map<std::uint32_t, ParitySet> by_number;
    for (const auto& sets : described) {
      for (const ParitySet& set : sets) by_number[set.number] = set;
    }
    std::vector<ParitySet> sets;
    for (auto& [number, set] : by_number) sets.push_back(std::move(set));

    std::vector<Rank> rebuilt;
    std::vector<Rank> missing;
    for (const Remains& remains : table_) {
      if (!remains.has_stream)
        (can_rebuild(remains, sets) ? rebuilt : missing).push_back(remains.rank);
    }
    const std::string cause = damage_.empty() ? "" : fmt::format(" ({})", damage_);
    if (!missing.empty()) {
      fail(ErrorKind::damaged,
           "the caches lack the files of ranks {}, and parity cannot rebuild them{}",
           format_ranks(missing), cause);
    }
    if (!rebuilt.empty()) {
      context_.notify(fmt::format("rebuilding the files of ranks {} of {} from parity{}",
                                  format_ranks(rebuilt), dataset_.name(), cause));
    }
    return sets;
  }

  [[nodiscard]] bool can_rebuild(const Remains& remains, const std::vector<ParitySet>& sets) const {
    return std::ranges::any_of(sets, [&](const ParitySet& set) {
      if (set.share_of(remains.rank) == nullptr) return false;
      for (std::uint32_t cell = 0; cell < set.code.data_cells; ++cell) {
        const auto cells = set.stripe(set.stripe_of(remains.rank, cell));
        if (cells[cell].bytes > 0 && whole_cells(set, cells).size() < set.code.data_cells)
          return false;
      }
      return true;
    });
  }

  Share fetch_share() {
    std::vector<std::pair<Rank, std::string>> messages;
    for (const Remains& remains : table_) {
      const Manifest* manifest = informing_on(remains);
      if (manifest == nullptr) continue;
      const Share* share = manifest->share.rank == remains.rank ? &manifest->share : nullptr;
      for (const Membership& membership : manifest->memberships) {
        if (share == nullptr) share = membership.set.share_of(remains.rank);
      }
      messages.emplace_back(remains.rank, encode(share != nullptr ? *share : Share{}));
    }
    const Rank sender = table_[table_[peers_.rank()].informant].holder;
    return decode<Share>(peers_.swap(messages, {sender}).front(), Peers::origin);
  }

  // Reads without checksums: inspect() has just verified the bytes, and the receiver will again.
  [[nodiscard]] std::shared_ptr<const Spring> spring_of(const ParitySet::Cell& cell,
                                                        std::uint32_t set) const {
    Spring spring{table_[cell.rank].holder, cell.bytes};
    if (spring.holder != peers_.rank() || cell.bytes == 0) return std::make_shared<Spring>(spring);
    const Manifest& manifest = held_.at(cell.rank);
    std::vector<Extent> extents;
    if (!cell.is_parity) extents = manifest.share.stream(0, Shelf::files);
    for (const auto& [own_set, parity] : manifest.memberships) {
      if (cell.is_parity && own_set.number == set) extents = {parity.extent(0, parity.entry.path)};
    }
    for (Extent& extent : extents) extent.block_bytes = 0;
    spring.read = [this, extents, cell](std::uint64_t offset, std::span<char> buffer) {
      read_extents(extents, {&shelf_.store()}, cell.offset + offset, buffer);
    };
    return std::make_shared<Spring>(spring);
  }

  [[nodiscard]] std::vector<Flow> flows_into(const Share& own, const StreamWriter& files) const {
    const auto writing_at = [&](std::uint64_t start) {
      return [&files, start](std::uint64_t offset, std::string_view bytes) {
        files.write(start + offset, bytes);
      };
    };
    std::vector<Flow> flows;
    for (const Remains& remains : table_) {
      const bool sends = remains.holder == peers_.rank();
      if (!remains.has_stream || (!sends && remains.rank != own.rank)) continue;
      const std::uint64_t bytes = sends ? held_.at(remains.rank).share.bytes : own.bytes;
      flows.push_back({remains.rank,
                       bytes,
                       {spring_of({remains.rank, false, 0, bytes}, 0)},
                       {1},
                       writing_at(0)});
    }
    for (const ParitySet& set : sets_) {
      for (std::uint32_t stripe = 0; stripe < set.members.size(); ++stripe) {
        const auto cells = set.stripe(stripe);
        const std::vector<std::uint32_t> whole = whole_cells(set, cells);
        for (std::uint32_t lost = 0; lost < set.code.data_cells; ++lost) {
          const ParitySet::Cell& cell = cells[lost];
          if (cell.bytes == 0 || table_[cell.rank].has_stream) continue;
          Flow flow{
              cell.rank, cell.bytes, {}, set.code.recipe(lost, whole), writing_at(cell.offset)};
          for (const std::uint32_t known : whole)
            flow.springs.push_back(spring_of(cells[known], set.number));
          flows.push_back(std::move(flow));
        }
      }
    }
    return flows;
  }

  Dataset rearrange(const Share& share) {
    Dataset moved = dataset_;
    ++moved.generation;
    level_.adopt(moved, peers_.announce<std::string>([&] { return context_.runtime.random_id(); }));
    const Shelf shelf(level_.cache.folder_of(moved), context_);
    const bool is_routed = !peers_.all(!shelf_.is_noted_routed());
    try {
      std::optional<StreamWriter> files;
      peers_.together([&] { files.emplace(shelf.store(), Shelf::files, share.pieces); });
      peers_.together([&] { run_flows(peers_, flows_into(share, files.value())); });
      peers_.together([&] { make_durable(shelf.store(), Shelf::files, share.pieces, true); });
      seal(peers_, moved, shelf, share, level_.seat, context_);
      if (is_routed) shelf.note_routed();
    } catch (const Error&) {
      if (level_.seat.keeps_cache()) try_to(context_, "free the cache", [&] { shelf.remove(); });
      throw;
    }
    return moved;
  }

  Peers& peers_;
  const Dataset& dataset_;
  const Level& level_;
  const Context& context_;
  Shelf shelf_;
  std::map<Rank, Manifest> held_;
  std::vector<Remains> table_;
  std::vector<ParitySet> sets_;
  std::string damage_;
};

}  // namespace

void Level::adopt(Dataset& dataset, std::string attempt) const {
  dataset.attempt = std::move(attempt);
  dataset.part_of_rank = part_of_rank;
  dataset.parts = std::ranges::max(part_of_rank) + 1;
}

std::optional<Dataset> recover(Peers& peers, const Dataset& dataset, const Level& level,
                               const Context& context) {
  return Recovery(peers, dataset, level, context).run();
}

}  // namespace railyard::checkpoint
