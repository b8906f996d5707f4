#include "checkpoint/rebuilt_files.hpp"

#include <algorithm>
#include <deque>

#include "base/error.hpp"
#include "checkpoint/cache.hpp"
#include "data/extents.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::uint64_t inputs_bytes = 16 * mib;

}  // namespace

void RebuildInputs::add_set(const ParitySet& set) {
  for (const RankFiles& member : set.members) {
    if (!set.protects(member.rank)) continue;
    rank_files.try_emplace(member.rank, member);
    set_of.try_emplace(member.rank, set);
  }
}

const std::vector<Extent>* RebuildInputs::find(const ParitySet& set,
                                               const ParitySet::Fragment& fragment) const {
  static const std::vector<Extent> nothing;
  if (fragment.bytes == 0) return &nothing;
  if (fragment.is_parity) {
    const auto found = parities.find({fragment.rank, set.number});
    return found == parities.end() ? nullptr : &found->second;
  }
  const auto found = streams.find(fragment.rank);
  return found == streams.end() ? nullptr : &found->second;
}

bool RebuildInputs::can_read_or_rebuild(Rank rank) const {
  if (streams.contains(rank)) return true;
  if (!set_of.contains(rank)) return false;
  const ParitySet& set = set_of.at(rank);
  return set.can_rebuild(rank,
                         [&](const auto& fragment) { return find(set, fragment) != nullptr; });
}

class RebuiltFiles::FileReader final : public Reader {
 public:
  FileReader(RebuiltFiles& files, const std::map<std::uint64_t, StreamRange>& ranges)
      : files_(files), ranges_(ranges) {}

  void read(std::uint64_t offset, std::span<char> buffer) override {
    files_.reader_slots_.acquire();
    const std::shared_ptr<void> slot(nullptr, [&](void*) { files_.reader_slots_.release(); });
    while (!buffer.empty()) {
      const auto& [start, range] = *std::prev(ranges_.upper_bound(offset));
      const std::size_t count = std::min(buffer.size(), start + range.length - offset);
      files_.read_stream(range.rank, range.position + (offset - start), buffer.first(count));
      offset += count;
      buffer = buffer.subspan(count);
    }
  }

 private:
  RebuiltFiles& files_;
  const std::map<std::uint64_t, StreamRange>& ranges_;
};

RebuiltFiles::RebuiltFiles(const RebuildInputs& rebuild_inputs, const std::vector<Rank>& ranks,
                           std::string label)
    : label_(std::move(label)), rebuild_inputs_(rebuild_inputs) {
  for (const Rank rank : ranks) {
    for (const Extent& extent :
         rebuild_inputs.rank_files.at(rank).logical_stream(0, CachedDataset::files)) {
      files_[extent.key][extent.stored_offset] = {rank, extent.file_offset, extent.length};
    }
  }
}

std::unique_ptr<Reader> RebuiltFiles::open(std::string_view key, const Fingerprint& /*expected*/) {
  const auto file = files_.find(key);
  if (file == files_.end()) fail(ErrorKind::not_found, "no rank has written {}", url(key));
  return std::make_unique<FileReader>(*this, file->second);
}

void RebuiltFiles::read_stream(Rank rank, std::uint64_t position, std::span<char> buffer) {
  if (const auto stream = rebuild_inputs_.streams.find(rank);
      stream != rebuild_inputs_.streams.end()) {
    return read_extents(stream->second, rebuild_inputs_.sources, position, buffer);
  }
  const ParitySet& set = rebuild_inputs_.set_of.at(rank);
  const std::uint64_t fragment_bytes = set.fragment_bytes();
  const std::uint64_t max_bytes = std::max(inputs_bytes / set.code.data_fragments, mib);
  while (!buffer.empty()) {
    const std::size_t count =
        std::min({buffer.size(), fragment_bytes - position % fragment_bytes, max_bytes});
    rebuild(set, rank, position, buffer.first(count));
    position += count;
    buffer = buffer.subspan(count);
  }
}

void RebuiltFiles::rebuild(const ParitySet& set, Rank rank, std::uint64_t position,
                           std::span<char> buffer) {
  const auto lost = static_cast<std::uint32_t>(position / set.fragment_bytes());
  const std::uint64_t offset = position % set.fragment_bytes();
  const auto fragments = set.stripe(set.stripe_of(rank, lost));
  Survivors survivors(set.code);
  std::deque<std::string> inputs;
  std::optional<Error> damage;
  for (std::uint32_t number = 0; number < fragments.size() && !survivors.are_enough(); ++number) {
    const ParitySet::Fragment& fragment = fragments[number];
    const std::vector<Extent>* extents = rebuild_inputs_.find(set, fragment);
    if (extents == nullptr) continue;
    std::string bytes(std::min(buffer.size(), fragment.bytes - std::min(fragment.bytes, offset)),
                      '\0');
    try {
      read_extents(*extents, rebuild_inputs_.sources, fragment.offset + offset, bytes);
      survivors.add(number, inputs.emplace_back(std::move(bytes)));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      damage = error;
    }
  }
  if (damage && !survivors.are_enough()) throw Error(*damage);
  survivors.rebuild({lost}, {buffer});
}

}  // namespace railyard::checkpoint
