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

constexpr std::uint64_t bytes_per_thread = 16 * mib;
constexpr std::uint64_t window_bytes = 256 * kib;

// Sends this rank's RankFiles to every member of its parity sets, and receives theirs.
void exchange_rank_files(Collectives& peers, const RankFiles& own,
                         std::vector<Membership>& memberships) {
  std::vector<std::pair<Rank, std::string>> messages;
  std::vector<Rank> senders;
  for (const auto& [set, parity] : memberships) {
    const std::string encoded = encode(set.protects(own.rank) ? own : RankFiles{own.rank});
    for (const RankFiles& member : set.members) {
      messages.emplace_back(member.rank, encoded);
      senders.push_back(member.rank);
    }
  }
  const std::vector<std::string> received = peers.send_receive(messages, senders);
  auto next = received.begin();
  for (Membership& membership : memberships) {
    for (RankFiles& member : membership.set.members)
      member = decode<RankFiles>(*next++, Collectives::message_source);
  }
}

class ParityEncoder {
 public:
  ParityEncoder(Collectives& peers, const CachedDataset& cached, Manifest& manifest)
      : peers_(peers),
        cached_(cached),
        manifest_(manifest),
        stream_(manifest.share.logical_stream(0, CachedDataset::files)),
        sums_(manifest.share.pieces) {}

  void run() {
    for (Membership& membership : manifest_.memberships) add_tasks(membership);
    peers_.run_all([&] {
      for (Output& output : outputs_) output.file.emplace(cached_.store(), "", output.range);
    });
    peers_.run_all([&] {
      run_parity_tasks(peers_, tasks_);
      sums_.finish();
      for (Output& output : outputs_) {
        output.sums.value().finish();
        make_durable(cached_.store(), "", output.range);
      }
    });
  }

 private:
  struct Output {
    std::span<FileRange> range;
    std::optional<StreamSums> sums;
    std::optional<StreamWriter> file;
  };

  void add_tasks(Membership& membership) {
    const ParitySet& set = membership.set;
    FileRange& parity = membership.parity;
    parity.entry.path = CachedDataset::parity_key(peers_.rank(), set.number);
    Output& output = outputs_.emplace_back();
    for (std::uint32_t stripe = 0; stripe < set.members.size(); ++stripe) {
      std::vector<std::shared_ptr<const ParityInput>> inputs;
      std::uint32_t number = set.code.data_fragments;
      for (const ParitySet::Fragment& fragment : set.stripe(stripe)) {
        if (!fragment.is_parity) {
          inputs.push_back(input_of(fragment));
          continue;
        }
        if (fragment.rank == peers_.rank()) parity.entry.size = parity.length += fragment.bytes;
        tasks_.push_back({fragment.rank, fragment.bytes, inputs, set.code.coefficients(number++),
                          [&output, fragment](std::uint64_t offset, std::string_view bytes) {
                            output.sums.value().add(fragment.offset + offset, bytes);
                            output.file.value().write(fragment.offset + offset, bytes);
                          }});
      }
    }
    output.range = {&parity, 1};
    output.sums.emplace(output.range);
  }

  std::shared_ptr<const ParityInput> input_of(const ParitySet::Fragment& fragment) {
    return std::make_shared<const ParityInput>(
        ParityInput{fragment.rank, fragment.bytes,
                    [this, fragment](std::uint64_t offset, std::span<char> buffer) {
                      read_extents(stream_, {&cached_.store()}, fragment.offset + offset, buffer);
                      sums_.add(fragment.offset + offset, as_view(buffer));
                    }});
  }

  Collectives& peers_;
  const CachedDataset& cached_;
  Manifest& manifest_;
  std::vector<Extent> stream_;
  StreamSums sums_;
  std::deque<Output> outputs_;
  std::vector<ParityTask> tasks_;
};

}  // namespace

void take_checksums(RankFiles& rank_files, Store& store, const std::string& folder,
                    const RankRole& role, const Context& context) {
  const std::vector<Extent> stream = rank_files.logical_stream(0, folder);
  StreamSums sums(rank_files.pieces);
  const std::size_t threads = std::max(std::thread::hardware_concurrency() / role.node_ranks, 1U);
  parallel_for(divide_up(rank_files.bytes, bytes_per_thread), threads, [&](std::size_t index) {
    const Buffer window = context.buffers.acquire(window_bytes, context.stop);
    const std::uint64_t end = std::min((index + 1) * bytes_per_thread, rank_files.bytes);
    for (std::uint64_t at = index * bytes_per_thread; at < end; at += window_bytes) {
      const auto bytes = window.span().first(std::min(window_bytes, end - at));
      read_extents(stream, {&store}, at, bytes);
      sums.add(at, as_view(bytes));
    }
  });
  sums.finish();
}

void encode_and_mark(Collectives& peers, const Dataset& dataset, const CachedDataset& cached,
                     RankFiles rank_files, const RankRole& role, const Context& context) {
  Manifest manifest{dataset.attempt, rank_files};
  for (FileRange& range : manifest.share.pieces) range.checksums.clear();
  // Either every rank is in a parity set or none is, so all ranks take the same branch.
  for (const ParitySet& set : role.sets) manifest.memberships.push_back({set});
  if (!role.sets.empty()) {
    exchange_rank_files(peers, {rank_files.rank, rank_files.bytes}, manifest.memberships);
    ParityEncoder(peers, cached, manifest).run();
    exchange_rank_files(peers, manifest.share, manifest.memberships);
  }

  peers.run_all([&] {
    if (role.sets.empty())
      take_checksums(manifest.share, cached.store(), CachedDataset::files, role, context);
    for (std::size_t index = 0; index < rank_files.pieces.size(); ++index) {
      const FileRange& range = rank_files.pieces[index];
      if (range.checksums.empty() || range.checksums == manifest.share.pieces[index].checksums)
        continue;
      fail_damaged(range.entry.path, "what was moved or rebuilt fails its checksum");
    }
    cached.put(manifest);
  });
  peers.run_all([&] {
    if (role.manages_cache()) cached.mark_complete(dataset);
  });
}

}  // namespace railyard::checkpoint
