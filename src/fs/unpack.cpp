#include "fs/unpack.hpp"

#include "base/error.hpp"
#include "data/extents.hpp"
#include "io/parallel.hpp"

namespace railyard::fs {
namespace {

bool is_in_pack(const Extent& extent) {
  return !epoch_of(extent.key) && !extent.cell_checksums.empty() &&
         extent.file_offset == extent.skip && extent.stored_bytes < extent.object.size &&
         extent.file_end() <= checksum_block_bytes;
}

Extent copy_of(const Extent& packed, Store& store, Staging& staging, Uploader& uploader) {
  std::string bytes(packed.length, '\0');
  read_extents({packed}, store.with_targets(), packed.file_offset, bytes);
  const auto chunk = std::make_shared<Chunk>(staging, 0);
  chunk->write(0, bytes);
  EditDestination destination;
  Extent copy = uploader.store({{{chunk}, bytes.size(), unpacked_suffix}}, nullptr, destination)[0];
  copy.file_offset = packed.file_offset;
  return copy;
}

}  // namespace

std::vector<Mutation> copy_out_of_packs(Store& store, const TreeOverlay& overlay,
                                        const std::vector<Mutation>& mutations, Staging& staging,
                                        Uploader& uploader) {
  std::set<FileId> edited;
  for (const Mutation& mutation : mutations) edited.insert(overlay.resolve_alias(mutation.id));
  std::vector<Mutation> writes;
  for (const auto& [path, file] : overlay.changes()) {
    // One copy serves all the names of a file.
    if (!file || edited.erase(file->id) == 0) continue;
    for (const Extent& extent : file->extents) {
      if (!is_in_pack(extent)) continue;
      writes.push_back(
          {.kind = Mutation::Kind::write, .path = path, .id = file->id, .extents = {extent}});
    }
  }
  parallel_for(writes.size(), store.traits().concurrency, [&](std::size_t index) {
    std::vector<Extent>& extents = writes[index].extents;
    try {
      extents = {copy_of(extents.front(), store, staging, uploader)};
    } catch (const Error& error) {
      // The copy only saves room, so the edit goes ahead without it. The next edit tries again.
      if (error.kind() == ErrorKind::cancelled) throw;
      extents.clear();
    }
  });
  std::erase_if(writes, [](const Mutation& write) { return write.extents.empty(); });
  return writes;
}

}  // namespace railyard::fs
