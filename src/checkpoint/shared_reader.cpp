#include "checkpoint/shared_reader.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"

namespace railyard::checkpoint {
namespace {

struct CachedFiles {
  std::vector<std::string> paths;
  std::vector<FilePlace> places;

  static void fields(auto& self, auto& codec) { codec(self.paths, self.places); }
};

}  // namespace

SharedReader::SharedReader(Collectives& peers, ContainerHandle& handle, std::string name,
                           std::optional<Cached> cached, std::optional<VersionRecord> version)
    : peers_(peers),
      handle_(handle),
      name_(std::move(name)),
      cached_(std::move(cached)),
      version_(std::move(version)) {
  if (!cached_) return;
  CachedFiles own;
  peers_.run_all([&] {
    folder_.emplace(cached_->level->cache.folder_of(cached_->dataset), handle_.context());
    if (!cached_->level->role.manages_cache()) return;
    for (auto& [path, place] : survey_cache()) {
      own.paths.push_back(path);
      own.places.push_back(std::move(place));
    }
  });
  for (CachedFiles& files : peers_.gather(own)) {
    for (std::size_t index = 0; index < files.paths.size(); ++index)
      places_.emplace(files.paths[index], std::move(files.places.at(index)));
  }
}

// Finds the files of which this rank's cache has all the checksums.
std::map<std::string, FilePlace> SharedReader::survey_cache() {
  const auto& [dataset, level] = cached_.value();
  std::map<std::string, FilePlace> places;
  std::map<std::string, std::uint64_t> covered;
  for (const Rank rank : folder_.value().ranks()) {
    for (const FileRange& range :
         folder_.value().manifest(dataset, rank).value_or(Manifest{}).share.pieces) {
      if (range.entry.type != FileType::file) continue;
      FilePlace& place = places[range.entry.path];
      place.size = range.entry.size;
      place.cache = level->part_of_rank[peers_.rank()];
      if (place.writers.empty() || place.writers.back() != rank) place.writers.push_back(rank);
      covered[range.entry.path] += range.length;
    }
  }
  std::erase_if(places, [&](const auto& file) { return covered[file.first] != file.second.size; });
  return places;
}

std::string SharedReader::describe(const std::string& path) const {
  return fmt::format("'{}' in the checkpoint {}", path, name_);
}

IndexEntry SharedReader::stored_file(const std::string& path) {
  std::optional<IndexEntry> file;
  if (version_) {
    handle_.read(*version_, [&](Store& store) {
      if (!index_) index_.emplace(store, version_.value().tree);
      file = index_->find(path);
    });
  }
  if (file && file->entry.type == FileType::file) return std::move(*file);
  fail(ErrorKind::not_found, "there is no file {}; load the state in the way that it was saved",
       describe(path));
}

const FilePlace& SharedReader::place_of(const std::string& path) {
  const auto known = places_.find(path);
  if (known != places_.end()) return known->second;
  return places_.emplace(path, FilePlace{stored_file(path).entry.size}).first->second;
}

std::vector<std::uint64_t> SharedReader::sizes_of(const std::vector<std::string>& paths) {
  const auto asked = peers_.gather(paths);
  return peers_.scatter<std::vector<std::uint64_t>>([&] {
    std::vector<std::vector<std::uint64_t>> sizes(asked.size());
    for (Rank rank = 0; rank < asked.size(); ++rank) {
      for (const std::string& path : asked[rank]) sizes[rank].push_back(place_of(path).size);
    }
    return sizes;
  });
}

void SharedReader::read(const std::vector<ReadRange>& ranges) {
  std::vector<WantedRange> own;
  own.reserve(ranges.size());
  for (const auto& [path, offset, buffer] : ranges) own.push_back({path, offset, buffer.size()});
  const auto wanted = peers_.gather(own);
  const auto rounds = peers_.scatter<std::vector<ReadRound>>([&] {
    for (const auto& of_rank : wanted) {
      for (const auto& [path, offset, bytes] : of_rank)
        require_range_in(describe(path), place_of(path).size, offset, bytes);
    }
    return plan_reads(wanted, places_,
                      cached_ ? cached_->level->part_of_rank : std::vector<std::uint32_t>());
  });
  for (const ReadRound& round : rounds) run(round, ranges);
  handle_.context().buffers.trim();
}

void SharedReader::run(const ReadRound& round, const std::vector<ReadRange>& ranges) {
  const auto buffer_of = [&](const ReadPart& part) {
    const ReadRange& range = ranges.at(part.range);
    return range.buffer.subspan(part.offset - range.offset, part.bytes);
  };
  std::vector<std::vector<char>> staged;
  std::vector<Group::Outgoing> outgoing;
  peers_.run_all([&] {
    Targets cached;
    Targets stored;
    std::map<std::string, std::vector<Rank>> writers;
    for (const ReadPiece& piece : round.pieces) {
      auto& targets = (piece.writers.empty() ? stored : cached)[piece.path];
      writers[piece.path] = piece.writers;
      const std::size_t first = targets.size();
      if (piece.is_staged)
        targets.push_back({piece.from, staged.emplace_back(piece.to - piece.from)});
      for (const ReadPart& part : piece.parts) {
        if (part.rank == peers_.rank()) targets.push_back({part.offset, buffer_of(part)});
      }
      for (const ReadPart& part : piece.parts) {
        if (part.rank == peers_.rank()) continue;
        const auto holder =
            std::ranges::find_if(std::span(targets).subspan(first), [&](const auto& target) {
              return target.offset <= part.offset && part.offset + part.bytes <= target.end();
            });
        outgoing.push_back(
            {part.rank, holder->buffer.subspan(part.offset - holder->offset, part.bytes)});
      }
    }
    read_cached(cached, writers);
    read_stored(stored);
  });
  std::vector<Group::Incoming> incoming;
  incoming.reserve(round.arrivals.size());
  for (const ReadPart& part : round.arrivals) incoming.push_back({part.rank, buffer_of(part)});
  peers_.exchange(outgoing, incoming);
}

void SharedReader::read_cached(const Targets& targets,
                               const std::map<std::string, std::vector<Rank>>& writers) {
  if (targets.empty()) return;
  const CachedDataset& folder = folder_.value();
  try {
    std::map<std::string_view, std::pair<Entry, std::vector<Extent>>> files;
    std::set<Rank> ranks;
    for (const auto& [path, unused] : targets)
      ranks.insert(writers.at(path).begin(), writers.at(path).end());
    for (const Rank rank : ranks) {
      if (!manifests_.contains(rank)) {
        auto manifest = folder.manifest(cached_.value().dataset, rank);
        if (!manifest)
          fail_damaged(folder.folder(), fmt::format("it lacks the list of rank {}'s files", rank));
        manifests_[rank] = std::move(manifest->share);
      }
      for (const FileRange& range : manifests_[rank].pieces) {
        if (!targets.contains(range.entry.path)) continue;
        auto& [entry, extents] = files[range.entry.path];
        entry = range.entry;
        extents.push_back(range.extent(0, CachedDataset::files + entry.path));
      }
    }
    MemorySink memory(handle_.context());
    for (const auto& [path, of_file] : targets) {
      auto& [entry, extents] = files.at(path);
      std::ranges::sort(extents, {}, &Extent::file_offset);
      memory.add(entry, extents, of_file, describe(path));
    }
    memory.fill_from({&folder.store()});
  } catch (const Error& error) {
    if (!version_ || error.kind() == ErrorKind::cancelled) throw;
    handle_.context().notify(
        fmt::format("reading from the container in place of the cache: {}", error.what()));
    read_stored(targets);
  }
}

void SharedReader::read_stored(const Targets& targets) {
  if (targets.empty()) return;
  MemorySink memory(handle_.context());
  for (const auto& [path, of_file] : targets) {
    const IndexEntry file = stored_file(path);
    memory.add(file.entry, file.extents, of_file, describe(path));
  }
  handle_.read(version_.value(), [&](Store& store) { memory.fill_from(store.with_targets()); });
}

}  // namespace railyard::checkpoint
