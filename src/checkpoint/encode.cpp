// Once any rank has returned from encode_and_mark(), every cache is marked complete. Once any cache
// is marked complete, every rank's files, parity and manifest are durable.

#include "checkpoint/encode.hpp"

#include <algorithm>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "checkpoint/parity_pipeline.hpp"
#include "checkpoint/stream_io.hpp"
#include "data/extents.hpp"
#include "data/segment_payload.hpp"
#include "io/parallel.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::uint64_t bytes_per_step = 16 * checksum_block_bytes;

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

// Reads the rank's files once, for both their checksums and the parity of its sets.
void encode_parity(Collectives& peers, const CachedDataset& cached, Manifest& manifest) {
  const std::vector<Extent> stream = manifest.share.logical_stream(0, CachedDataset::files);
  StreamSums sums(manifest.share.pieces);
  // The rank's parity files, one for each set, are written as a second logical stream.
  std::vector<FileRange> parity;
  std::optional<StreamSums> parity_sums;
  std::optional<StreamWriter> parity_files;
  const auto reading_at = [&](std::uint64_t start) {
    return [&stream, &cached, &sums, start](std::uint64_t offset, std::span<char> buffer) {
      read_extents(stream, {&cached.store()}, start + offset, buffer);
      sums.add(start + offset, as_view(buffer));
    };
  };
  const auto writing_at = [&](std::uint64_t start) {
    return [&parity_sums, &parity_files, start](std::uint64_t offset, std::string_view bytes) {
      parity_sums.value().add(start + offset, bytes);
      parity_files.value().write(start + offset, bytes);
    };
  };

  std::vector<ParityTask> tasks;
  std::uint64_t file_start = 0;
  for (const Membership& membership : manifest.memberships) {
    const ParitySet& set = membership.set;
    FileRange& file = parity.emplace_back();
    file.entry.path = CachedDataset::parity_key(peers.rank(), set.number);
    for (std::uint32_t stripe = 0; stripe < set.members.size(); ++stripe) {
      std::vector<std::shared_ptr<const ParityInput>> inputs;
      std::uint32_t number = set.code.data_fragments;
      for (const ParitySet::Fragment& fragment : set.stripe(stripe)) {
        if (!fragment.is_parity) {
          inputs.push_back(std::make_shared<const ParityInput>(
              ParityInput{fragment.rank, fragment.bytes, reading_at(fragment.offset)}));
          continue;
        }
        if (fragment.rank == peers.rank()) file.entry.size = file.length += fragment.bytes;
        tasks.push_back({fragment.rank, fragment.bytes, inputs, set.code.coefficients(number++),
                         writing_at(file_start + fragment.offset)});
      }
    }
    file_start += file.length;
  }

  parity_sums.emplace(parity);
  peers.run_all([&] { parity_files.emplace(cached.store(), "", parity); });
  peers.run_all([&] {
    run_parity_tasks(peers, tasks);
    make_durable(cached.store(), "", parity);
  });
  for (std::size_t index = 0; index < parity.size(); ++index)
    manifest.memberships[index].parity = parity[index];
}

}  // namespace

void take_checksums(RankFiles& rank_files, Store& store, const std::string& folder,
                    const RankRole& role, const Context& context) {
  std::vector<std::pair<FileRange*, Extent>> steps;
  for (FileRange& range : rank_files.pieces) {
    const Extent whole = range.extent(0, folder + range.entry.path);
    for (std::uint64_t at = range.offset; at < whole.file_end(); at += bytes_per_step)
      steps.emplace_back(&range, whole.slice(at, at + bytes_per_step));
    range.checksums.resize(divide_up(range.length, checksum_block_bytes));
    range.hashes.resize(range.checksums.size());
  }
  const Sources sources{&store};
  const std::size_t threads = std::max(std::thread::hardware_concurrency() / role.node_ranks, 1U);
  parallel_for(steps.size(), threads, [&](std::size_t index) {
    FileRange& range = *steps[index].first;
    const Extent& extent = steps[index].second;
    const Segment segment{
        .offset = extent.file_offset, .length = extent.length, .sources = {extent}};
    SegmentPayload payload(segment, sources, false);
    const Buffer buffer =
        context.buffers.acquire(std::min(extent.length, checksum_block_bytes), context.stop);
    for (std::uint64_t at = 0; at < extent.length; at += checksum_block_bytes) {
      const auto block = buffer.span().first(std::min(checksum_block_bytes, extent.length - at));
      payload.read(at, block);
      const std::size_t number = (extent.file_offset + at - range.offset) / checksum_block_bytes;
      range.checksums[number] = crc32c(as_view(block));
      range.hashes[number] = block_hash(as_view(block));
    }
  });
}

void encode_and_mark(Collectives& peers, const Dataset& dataset, const CachedDataset& cached,
                     RankFiles rank_files, const RankRole& role, const Context& context) {
  Manifest manifest{dataset.attempt, rank_files};
  for (FileRange& range : manifest.share.pieces) {
    range.checksums.clear();
    range.hashes.clear();
  }
  // Either every rank is in a parity set or none is, so all ranks take the same branch.
  for (const ParitySet& set : role.sets) manifest.memberships.push_back({set});
  if (!role.sets.empty()) {
    exchange_rank_files(peers, {rank_files.rank, rank_files.bytes}, manifest.memberships);
    encode_parity(peers, cached, manifest);
    exchange_rank_files(peers, manifest.share, manifest.memberships);
  }

  peers.run_all([&] {
    if (role.sets.empty())
      take_checksums(manifest.share, cached.store(), CachedDataset::files, role, context);
    for (std::size_t index = 0; index < rank_files.pieces.size(); ++index) {
      const FileRange& range = rank_files.pieces[index];
      const FileRange& found = manifest.share.pieces[index];
      if ((range.checksums.empty() || range.checksums == found.checksums) &&
          (range.hashes.empty() || range.hashes == found.hashes))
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
