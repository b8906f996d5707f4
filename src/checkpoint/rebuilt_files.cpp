#include "checkpoint/rebuilt_files.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "checkpoint/cache.hpp"
#include "data/extents.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::uint64_t inputs_bytes = 16 * mib;

}  // namespace

void Salvage::learn(const ParitySet& set) {
  for (const Share& member : set.members) {
    if (set.share_of(member.rank) == nullptr) continue;
    shares.try_emplace(member.rank, member);
    set_of.try_emplace(member.rank, set);
  }
}

const std::vector<Extent>* Salvage::find(const ParitySet& set, const ParitySet::Cell& cell) const {
  static const std::vector<Extent> nothing;
  if (cell.bytes == 0) return &nothing;
  if (cell.is_parity) {
    const auto found = parities.find({cell.rank, set.number});
    return found == parities.end() ? nullptr : &found->second;
  }
  const auto found = streams.find(cell.rank);
  return found == streams.end() ? nullptr : &found->second;
}

bool Salvage::yields(Rank rank) const {
  if (streams.contains(rank)) return true;
  if (!set_of.contains(rank)) return false;
  const ParitySet& set = set_of.at(rank);
  for (std::uint32_t lost = 0; lost < set.code.data_cells; ++lost) {
    const auto cells = set.stripe(set.stripe_of(rank, lost));
    const auto in_reach =
        std::ranges::count_if(cells, [&](const auto& cell) { return find(set, cell) != nullptr; });
    if (cells[lost].bytes > 0 && in_reach < set.code.data_cells) return false;
  }
  return true;
}

class RebuiltFiles::FileReader final : public Reader {
 public:
  FileReader(RebuiltFiles& files, const std::map<std::uint64_t, Stretch>& stretches)
      : files_(files), stretches_(stretches) {}

  void read(std::uint64_t offset, std::span<char> buffer) override {
    files_.room_.acquire();
    const std::shared_ptr<void> turn(nullptr, [&](void*) { files_.room_.release(); });
    while (!buffer.empty()) {
      const auto& [start, stretch] = *std::prev(stretches_.upper_bound(offset));
      const std::size_t count = std::min(buffer.size(), start + stretch.length - offset);
      files_.read_stream(stretch.rank, stretch.position + (offset - start), buffer.first(count));
      offset += count;
      buffer = buffer.subspan(count);
    }
  }

 private:
  RebuiltFiles& files_;
  const std::map<std::uint64_t, Stretch>& stretches_;
};

RebuiltFiles::RebuiltFiles(const Salvage& salvage, const std::vector<Rank>& ranks,
                           const std::string& label)
    : RefusingStore(label, {ErrorKind::not_found, "no rank has written such a file"}),
      salvage_(salvage) {
  for (const Rank rank : ranks) {
    for (const Extent& extent : salvage.shares.at(rank).stream(0, Shelf::files)) {
      files_[extent.key][extent.stored_offset] = {rank, extent.file_offset, extent.length};
    }
  }
}

std::unique_ptr<Reader> RebuiltFiles::open(std::string_view key, const Fingerprint& expected) {
  const auto file = files_.find(key);
  if (file == files_.end()) return RefusingStore::open(key, expected);
  return std::make_unique<FileReader>(*this, file->second);
}

void RebuiltFiles::read_stream(Rank rank, std::uint64_t position, std::span<char> buffer) {
  if (const auto stream = salvage_.streams.find(rank); stream != salvage_.streams.end()) {
    return read_extents(stream->second, salvage_.sources, position, buffer);
  }
  const ParitySet& set = salvage_.set_of.at(rank);
  const std::uint64_t cell_bytes = set.cell_bytes();
  const std::uint64_t most_bytes = std::max(inputs_bytes / set.code.data_cells, mib);
  while (!buffer.empty()) {
    const std::size_t count =
        std::min({buffer.size(), cell_bytes - position % cell_bytes, most_bytes});
    rebuild(set, rank, position, buffer.first(count));
    position += count;
    buffer = buffer.subspan(count);
  }
}

void RebuiltFiles::rebuild(const ParitySet& set, Rank rank, std::uint64_t position,
                           std::span<char> buffer) {
  const auto lost = static_cast<std::uint32_t>(position / set.cell_bytes());
  const std::uint64_t offset = position % set.cell_bytes();
  const auto cells = set.stripe(set.stripe_of(rank, lost));
  std::vector<std::uint32_t> known;
  std::vector<std::string> inputs;
  std::optional<Error> damage;
  for (std::uint32_t number = 0; number < cells.size() && known.size() < set.code.data_cells;
       ++number) {
    const ParitySet::Cell& cell = cells[number];
    const std::vector<Extent>* extents = salvage_.find(set, cell);
    if (extents == nullptr) continue;
    std::string bytes(std::min(buffer.size(), cell.bytes - std::min(cell.bytes, offset)), '\0');
    try {
      read_extents(*extents, salvage_.sources, cell.offset + offset, bytes);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      damage = error;
      continue;
    }
    known.push_back(number);
    inputs.push_back(std::move(bytes));
  }
  if (damage && known.size() < set.code.data_cells) throw Error(*damage);
  const std::vector<std::string_view> views(inputs.begin(), inputs.end());
  combine(set.code.recipe(lost, known), views, buffer);
}

}  // namespace railyard::checkpoint
