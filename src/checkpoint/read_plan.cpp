#include "checkpoint/read_plan.hpp"

#include <algorithm>
#include <set>

namespace railyard::checkpoint {
namespace {

// Small enough to spread a replicated model over many readers, and large enough for one request.
constexpr std::uint64_t max_piece_bytes = 16 * mib;

// Cuts a file wherever a wanted block begins or ends, so that the same ranks want all of a piece.
std::vector<ReadPiece> pieces_of(const std::string& path, const FilePlace& place,
                                 const std::vector<ReadPart>& wanted) {
  std::set<std::uint64_t> cuts;
  for (std::uint64_t at = 0; at < place.size; at += max_piece_bytes) cuts.insert(at);
  cuts.insert(place.size);
  for (const ReadPart& range : wanted) {
    cuts.insert(range.offset / checksum_block_bytes * checksum_block_bytes);
    cuts.insert(
        std::min(divide_up(range.offset + range.bytes, checksum_block_bytes) * checksum_block_bytes,
                 place.size));
  }
  std::map<std::uint64_t, ReadPiece> by_start;
  for (const ReadPart& range : wanted) {
    const std::uint64_t end = range.offset + range.bytes;
    for (auto cut = std::prev(cuts.upper_bound(range.offset)); *cut < end; ++cut) {
      const std::uint64_t to = *std::next(cut);
      ReadPiece& piece = by_start[*cut];
      if (piece.parts.empty()) piece = {path, *cut, to, place.writers};
      const std::uint64_t from = std::max(*cut, range.offset);
      piece.parts.push_back({range.rank, range.range, from, std::min(to, end) - from});
    }
  }
  std::vector<ReadPiece> pieces;
  pieces.reserve(by_start.size());
  for (auto& [start, piece] : by_start) pieces.push_back(std::move(piece));
  return pieces;
}

class ReadPlanner {
 public:
  ReadPlanner(std::size_t ranks, const std::vector<std::uint32_t>& cache_of_rank)
      : cache_of_rank_(cache_of_rank), rounds_(ranks), loads_(ranks), staged_(ranks) {
    for (Rank rank = 0; rank < cache_of_rank.size(); ++rank)
      ranks_of_cache_[cache_of_rank[rank]].push_back(rank);
  }

  void add_stored(ReadPiece piece) {
    const auto load_of = [&](const ReadPart& part) {
      // Reading on from the last piece saves a request, and is worth some imbalance.
      const bool continues = last_stored_ &&
                             *last_stored_ == std::tuple(part.rank, piece.path, piece.from) &&
                             piece.from % max_piece_bytes != 0;
      return continues ? 0 : loads_[part.rank] + 1;
    };
    const Rank reader = std::ranges::min(piece.parts, {}, load_of).rank;
    last_stored_ = {reader, piece.path, piece.to};
    assign(std::move(piece), reader);
  }

  // The ranks of the file's cache read it for themselves, and one of them for all the others.
  void add_cached(ReadPiece piece, std::uint32_t cache) {
    std::map<Rank, std::vector<ReadPart>> near;
    std::vector<ReadPart> far;
    for (const ReadPart& part : std::exchange(piece.parts, {}))
      (cache_of_rank_[part.rank] == cache ? near[part.rank] : far).push_back(part);
    if (!far.empty()) {
      const auto cost_of = [&](Rank rank) { return std::pair(!near.contains(rank), loads_[rank]); };
      std::ranges::move(
          far, std::back_inserter(near[std::ranges::min(ranks_of_cache_.at(cache), {}, cost_of)]));
    }
    for (auto& [reader, parts] : near) {
      piece.parts = std::move(parts);
      assign(piece, reader);
    }
  }

  std::vector<std::vector<ReadRound>> finish() {
    std::size_t count = 0;
    for (const auto& own : rounds_) count = std::max(count, own.size());
    for (auto& own : rounds_) own.resize(count);
    return std::move(rounds_);
  }

 private:
  void assign(ReadPiece piece, Rank reader) {
    std::vector<ReadPart> own;
    std::ranges::copy_if(piece.parts, std::back_inserter(own),
                         [&](const ReadPart& part) { return part.rank == reader; });
    piece.is_staged = std::ranges::any_of(piece.parts, [&](const ReadPart& part) {
      return part.rank != reader && std::ranges::none_of(own, [&](const ReadPart& mine) {
               return mine.offset <= part.offset &&
                      part.offset + part.bytes <= mine.offset + mine.bytes;
             });
    });
    const std::uint64_t bytes = piece.to - piece.from;
    loads_[reader] += bytes;
    const std::size_t round =
        piece.is_staged ? staged_[reader] / (max_staged_bytes - max_piece_bytes) : 0;
    if (piece.is_staged) staged_[reader] += bytes;
    for (const ReadPart& part : piece.parts) {
      if (part.rank != reader)
        round_of(part.rank, round)
            .arrivals.push_back({reader, part.range, part.offset, part.bytes});
    }
    round_of(reader, round).pieces.push_back(std::move(piece));
  }

  ReadRound& round_of(Rank rank, std::size_t number) {
    if (rounds_[rank].size() <= number) rounds_[rank].resize(number + 1);
    return rounds_[rank][number];
  }

  const std::vector<std::uint32_t>& cache_of_rank_;
  std::map<std::uint32_t, std::vector<Rank>> ranks_of_cache_;
  std::vector<std::vector<ReadRound>> rounds_;
  std::vector<std::uint64_t> loads_;
  std::vector<std::uint64_t> staged_;
  std::optional<std::tuple<Rank, std::string, std::uint64_t>> last_stored_;
};

}  // namespace

std::vector<std::vector<ReadRound>> plan_reads(const std::vector<std::vector<WantedRange>>& wanted,
                                               const std::map<std::string, FilePlace>& places,
                                               const std::vector<std::uint32_t>& cache_of_rank) {
  std::map<std::string, std::vector<ReadPart>> by_file;
  for (Rank rank = 0; rank < wanted.size(); ++rank) {
    for (std::size_t index = 0; index < wanted[rank].size(); ++index) {
      const auto& [path, offset, bytes] = wanted[rank][index];
      if (bytes > 0) by_file[path].push_back({rank, index, offset, bytes});
    }
  }
  ReadPlanner planner(wanted.size(), cache_of_rank);
  for (const auto& [path, ranges] : by_file) {
    const FilePlace& place = places.at(path);
    for (ReadPiece& piece : pieces_of(path, place, ranges)) {
      place.writers.empty() ? planner.add_stored(std::move(piece))
                            : planner.add_cached(std::move(piece), place.cache);
    }
  }
  return planner.finish();
}

}  // namespace railyard::checkpoint
