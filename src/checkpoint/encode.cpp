// Once any rank has returned from encode_and_mark(), every cache is marked complete. Once any cache
// is marked complete, every rank's files, parity and manifest are durable.

#include "checkpoint/encode.hpp"

#include <algorithm>
#include <deque>

#include "base/error.hpp"
#include "checkpoint/parity_pipeline.hpp"
#include "checkpoint/stream_io.hpp"
#include "data/extents.hpp"
#include "io/parallel.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::uint64_t bytes_for_a_thread = 16 * mib;
constexpr std::uint64_t window_bytes = 256 * kib;

// Sends this rank's RankFiles to every member of its parity sets, and receives theirs.
void introduce(Peers& peers, const Share& own, std::vector<Membership>& memberships) {
  std::vector<std::pair<Rank, std::string>> messages;
  std::vector<Rank> senders;
  for (const auto& [set, parity] : memberships) {
    const std::string encoded = encode(set.share_of(own.rank) != nullptr ? own : Share{own.rank});
    for (const Share& member : set.members) {
      messages.emplace_back(member.rank, encoded);
      senders.push_back(member.rank);
    }
  }
  const std::vector<std::string> received = peers.swap(messages, senders);
  auto next = received.begin();
  for (Membership& membership : memberships) {
    for (Share& member : membership.set.members) member = decode<Share>(*next++, Peers::origin);
  }
}

class Coder {
 public:
  Coder(Peers& peers, const Shelf& shelf, Manifest& manifest)
      : peers_(peers),
        shelf_(shelf),
        manifest_(manifest),
        stream_(manifest.share.stream(0, Shelf::files)),
        sums_(manifest.share.pieces) {}

  void run() {
    for (Membership& membership : manifest_.memberships) add_flows(membership);
    peers_.together([&] {
      for (Output& output : outputs_) output.file.emplace(shelf_.store(), "", output.piece);
    });
    peers_.together([&] {
      run_flows(peers_, flows_);
      sums_.finish();
      for (Output& output : outputs_) {
        output.sums.value().finish();
        make_durable(shelf_.store(), "", output.piece);
      }
    });
  }

 private:
  struct Output {
    std::span<Piece> piece;
    std::optional<StreamSums> sums;
    std::optional<StreamWriter> file;
  };

  void add_flows(Membership& membership) {
    const ParitySet& set = membership.set;
    Piece& parity = membership.parity;
    parity.entry.path = Shelf::parity_key(peers_.rank(), set.number);
    Output& output = outputs_.emplace_back();
    for (std::uint32_t stripe = 0; stripe < set.members.size(); ++stripe) {
      std::vector<std::shared_ptr<const Spring>> springs;
      std::uint32_t number = 0;
      for (const ParitySet::Cell& cell : set.stripe(stripe)) {
        if (!cell.is_parity) {
          springs.push_back(spring_of(cell));
          continue;
        }
        if (cell.rank == peers_.rank()) parity.entry.size = parity.length += cell.bytes;
        flows_.push_back({cell.rank, cell.bytes, springs, set.code.recipe_of_parity(number++),
                          [&output, cell](std::uint64_t offset, std::string_view bytes) {
                            output.sums.value().add(cell.offset + offset, bytes);
                            output.file.value().write(cell.offset + offset, bytes);
                          }});
      }
    }
    output.piece = {&parity, 1};
    output.sums.emplace(output.piece);
  }

  std::shared_ptr<const Spring> spring_of(const ParitySet::Cell& cell) {
    return std::make_shared<const Spring>(
        Spring{cell.rank, cell.bytes, [this, cell](std::uint64_t offset, std::span<char> buffer) {
                 read_extents(stream_, {&shelf_.store()}, cell.offset + offset, buffer);
                 sums_.add(cell.offset + offset, as_view(buffer));
               }});
  }

  Peers& peers_;
  const Shelf& shelf_;
  Manifest& manifest_;
  std::vector<Extent> stream_;
  StreamSums sums_;
  std::deque<Output> outputs_;
  std::vector<Flow> flows_;
};

}  // namespace

void take_checksums(Share& share, Store& store, const std::string& folder, const Seat& seat,
                    const Context& context) {
  const std::vector<Extent> stream = share.stream(0, folder);
  StreamSums sums(share.pieces);
  const std::size_t threads = std::max(std::thread::hardware_concurrency() / seat.node_ranks, 1U);
  parallel_for(divide_up(share.bytes, bytes_for_a_thread), threads, [&](std::size_t index) {
    const Buffer window = context.buffers.acquire(window_bytes, context.stop);
    const std::uint64_t end = std::min((index + 1) * bytes_for_a_thread, share.bytes);
    for (std::uint64_t at = index * bytes_for_a_thread; at < end; at += window_bytes) {
      const auto bytes = window.span().first(std::min(window_bytes, end - at));
      read_extents(stream, {&store}, at, bytes);
      sums.add(at, as_view(bytes));
    }
  });
  sums.finish();
}

void seal(Peers& peers, const Dataset& dataset, const Shelf& shelf, Share share, const Seat& seat,
          const Context& context) {
  Manifest manifest{dataset.attempt, share};
  for (Piece& piece : manifest.share.pieces) piece.checksums.clear();
  // Either every rank is in a parity set or none is, so all ranks take the same branch.
  for (const ParitySet& set : seat.sets) manifest.memberships.push_back({set});
  if (!seat.sets.empty()) {
    introduce(peers, {share.rank, share.bytes}, manifest.memberships);
    Coder(peers, shelf, manifest).run();
    introduce(peers, manifest.share, manifest.memberships);
  }

  peers.together([&] {
    if (seat.sets.empty())
      take_checksums(manifest.share, shelf.store(), Shelf::files, seat, context);
    for (std::size_t index = 0; index < share.pieces.size(); ++index) {
      const Piece& piece = share.pieces[index];
      if (piece.checksums.empty() || piece.checksums == manifest.share.pieces[index].checksums)
        continue;
      fail_damaged(piece.entry.path, "what was moved or rebuilt fails its checksum");
    }
    shelf.put(manifest);
  });
  peers.together([&] {
    if (seat.keeps_cache()) shelf.mark_complete(dataset);
  });
}

}  // namespace railyard::checkpoint
