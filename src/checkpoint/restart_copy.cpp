#include "checkpoint/restart_copy.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "checkpoint/stream_io.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/index.hpp"
#include "container/format/layout.hpp"
#include "data/extents.hpp"
#include "data/segment_payload.hpp"
#include "io/parallel.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::uint64_t max_range_bytes = 16 * mib;
constexpr std::string_view copy_stem = "restart-";

/// What one rank copies.
struct Portion {
  std::vector<FileRange> pieces;
  std::vector<std::vector<Extent>> sources;

  static void fields(auto& self, auto& codec) { codec(self.pieces, self.sources); }
};

std::vector<Portion> divide(Store& store, const VersionRecord& version, Rank ranks) {
  std::vector<Portion> portions(ranks);
  std::uint64_t turn = 0;
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    if (file.entry.path.empty()) return;
    for (FileRange& range : cut_into_ranges(file.entry, max_range_bytes)) {
      Portion& portion = portions[turn++ % ranks];
      portion.sources.push_back(
          slice_extents(file.extents, range.offset, range.offset + range.length));
      portion.pieces.push_back(std::move(range));
    }
  });
  return portions;
}

// Creates the folder for a copy, after removing the copies that killed jobs have left.
std::string make_copy_folder(Store& holder, const Context& context, CacheSpace& space) {
  for (const std::string& key : folders_in(holder, layout::work)) {
    if (name_in_parent(key).starts_with(copy_stem)) space.remove(holder.url(without_slash(key)));
  }
  space.finish();
  const std::string key = layout::work_of(std::string(copy_stem) + context.runtime.random_id());
  holder.put_unsynced(key + CachedDatasetLock::key, "");
  std::string folder = holder.url(without_slash(key));
  space.use_for_copy(folder);
  // EPERM: a file system that has no modes.
  if (::chmod(folder.c_str(), S_IRWXU) != 0 && errno != EPERM)
    fail_errno(errno, "keep other users out of", folder);
  return folder;
}

void copy(const Portion& own, const CachedDataset& destination, Store& store,
          const Context& context) {
  const Sources sources = store.with_targets();
  const StreamWriter files(destination.store(), CachedDataset::files, own.pieces);
  std::vector<std::uint64_t> starts{0};
  for (const FileRange& range : own.pieces) starts.push_back(starts.back() + range.length);
  parallel_for(own.pieces.size(), store.traits().concurrency, [&](std::size_t index) {
    const FileRange& range = own.pieces[index];
    if (own.sources[index].empty()) return;
    const Segment segment{.entry = range.entry,
                          .offset = range.offset,
                          .length = range.length,
                          .sources = own.sources[index]};
    SegmentPayload(segment, sources, false)
        .read_through(context, [&](std::uint64_t offset, std::string_view bytes) {
          if (!is_all_zeros(bytes)) files.write(starts[index] + offset, bytes);
          return true;
        });
  });
}

}  // namespace

std::optional<std::string> copy_beside(Collectives& peers, const VersionRecord& version,
                                       ContainerHandle& handle, CacheSpace& space) {
  const Context& context = handle.context();
  const auto holder = [&]() -> Store& {
    return holder_of_files(handle.container().store(), version.transfer);
  };
  if (!peers.broadcast<bool>([&] { return holder().traits().file_system; })) return std::nullopt;
  const auto own = peers.scatter<Portion>([&] {
    std::vector<Portion> portions;
    handle.read(version, [&](Store& store) { portions = divide(store, version, peers.size()); });
    return portions;
  });
  try {
    const CachedDataset destination(
        peers.broadcast<std::string>([&] { return make_copy_folder(holder(), context, space); }),
        context);
    peers.run_all([&] {
      make_folders(destination.files_folder());
      handle.read(version, [&](Store& store) { copy(own, destination, store, context); });
    });
    peers.run_all([&] {
      for (const FileRange& range : own.pieces) {
        if (range.entry.type == FileType::file && range.offset == 0)
          set_mode_and_time(destination.files_folder() + range.entry.path, range.entry.attributes);
      }
    });
    return destination.folder();
  } catch (const Error& error) {
    space.remove_copies();
    space.finish();
    if (error.kind() != ErrorKind::denied && error.kind() != ErrorKind::no_space) throw;
    return std::nullopt;
  }
}

}  // namespace railyard::checkpoint
