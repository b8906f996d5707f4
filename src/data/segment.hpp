#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/format1/positional.hpp"
#include "base/hash.hpp"
#include "base/units.hpp"
#include "data/erasure_code.hpp"
#include "store/extended_attribute.hpp"
#include "store/store.hpp"

namespace railyard {

/// The size of a checksummed block. Blocks are counted from the start of their segment.
inline constexpr std::uint64_t checksum_block_bytes = mib;

/// A file, folder or link of a tree.
struct Entry {
  std::string path;  ///< A key, as in base/path.hpp.
  FileType type = FileType::file;
  std::uint64_t size = 0;
  Attributes attributes;
  std::string link_target;
  std::uint32_t writer = Attributes::unknown;  ///< The rank that wrote it, if a cache knows.
  /// Set by edits, and by a transfer with --archive. ACLs are among them.
  std::vector<ExtendedAttribute> extended_attributes;
  /// With --archive, for a file that has several names: the first of them in its tree.
  std::string hard_link;
  /// For a FIFO, a socket or a device, which only edits make: S_IFIFO and so on. Such an entry is
  /// otherwise an empty file.
  std::uint32_t special = 0;
  std::uint64_t device = 0;

  static void fields(auto& self, auto& codec) {
    codec(self.path, self.type, self.size, self.attributes, self.link_target, self.writer,
          format1::end, self.extended_attributes, self.hard_link, self.special, self.device);
  }
};

enum class Layout : std::uint8_t {
  replicated,  ///< Each target has the whole object.
  coded,       ///< Each target has one fragment: an equal piece of the object, or parity.
};

/// Where a range of a file is stored. What no extent covers is zeros.
///
/// Checksums belong to the stored blocks, which start at `stored_offset` of the object. The extent
/// is `length` bytes of those, after the first `skip`.
struct Extent {
  std::uint64_t file_offset = 0;
  std::uint64_t length = 0;
  Layout layout = Layout::replicated;
  std::vector<std::uint32_t> targets;  ///< Which stores hold the object.
  std::string key;
  Fingerprint object;
  std::uint64_t stored_offset = 0;
  std::uint64_t stored_bytes = 0;
  std::uint64_t skip = 0;
  std::uint32_t block_bytes = 0;  ///< 0 for a plain source, which only its fingerprint checks.
  std::vector<std::uint32_t> checksums;
  std::uint32_t data_cells = 0;
  /// The CRC32C of each target's copy or fragment. Empty for a plain file.
  std::vector<std::uint32_t> cell_checksums;
  /// The hash of each block, and the fragment_hash() of each copy or fragment. Both are empty for
  /// data that format 1 stored.
  std::vector<Hash128> hashes;
  std::vector<Hash128> cell_hashes;

  /// An extent that covers a whole object which has no recorded checksums.
  static Extent of_plain(std::uint32_t target, std::string key, const Fingerprint& object);

  [[nodiscard]] bool is_checked() const { return block_bytes != 0; }
  [[nodiscard]] std::uint64_t file_end() const { return file_offset + length; }
  /// Whether these are the bytes of a stored block: by its hash if it has one, else by its CRC.
  [[nodiscard]] bool is_block(std::size_t number, std::string_view bytes) const;
  /// The same for the copy or fragment on one of `targets`.
  [[nodiscard]] bool is_fragment(std::size_t number, std::string_view bytes) const;

  /// The size of each target's copy or fragment.
  [[nodiscard]] std::uint64_t fragment_bytes() const {
    return layout == Layout::coded ? divide_up(object.size, data_cells) : object.size;
  }
  /// The room that the whole object takes, with all its copies or fragments.
  [[nodiscard]] std::uint64_t object_stored_bytes() const {
    return fragment_bytes() * targets.size();
  }

  [[nodiscard]] ErasureCode code() const {
    return {data_cells, static_cast<std::uint32_t>(targets.size()) - data_cells};
  }
  /// The part of this extent between two offsets of the file. The range must overlap the extent.
  [[nodiscard]] Extent slice(std::uint64_t from, std::uint64_t to) const;

  static void fields(auto& self, auto& codec) {
    codec(self.file_offset, self.length, self.layout, self.targets, self.key, self.object,
          self.stored_offset, self.stored_bytes, self.skip, self.block_bytes, self.checksums,
          self.data_cells, self.cell_checksums, format1::end, self.hashes, self.cell_hashes);
  }
};

/// The hash of the hashes of each MiB, so that it can be taken in any order.
Hash128 fragment_hash(std::string_view bytes);

/// The unit that is sent and retried: a whole entry, or one part of a large file.
struct Segment {
  Entry entry;
  std::uint64_t ordinal = 0;  ///< The entry's index in the plan.
  std::uint32_t part = 0;
  std::uint32_t parts = 1;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  std::vector<Extent> sources;
  std::uint32_t reachable_mode =
      Attributes::unknown;  ///< The mode, as limited by the parent folders.
  /// It has no bytes to send, as it is to become another name of the file at `entry.hard_link`.
  bool is_hard_link = false;

  /// Who may read the segment's data, in the form that store/access.hpp defines.
  [[nodiscard]] Attributes access() const {
    return {.mode = entry.attributes.mode & reachable_mode, .group = entry.attributes.group};
  }

  static void fields(auto& self, auto& codec) {
    codec(self.entry, self.ordinal, self.part, self.parts, self.offset, self.length, self.sources,
          self.reachable_mode, format1::end, self.is_hard_link);
  }
};

/// The sources that extents' targets refer to.
struct Sources : std::vector<Source*> {
  using vector::vector;
  Sources(const Stores& stores) : vector(stores.begin(), stores.end()) {}  // NOLINT(*-explicit-*)
};

[[noreturn]] void fail_no_target(const Source& home, std::uint32_t number);

/// The store with this target number. Throws ErrorKind::damaged if there is none, as when a
/// container has been moved out of its pool.
template <class Target>
Target& target_of(const std::vector<Target*>& stores, std::uint32_t number) {
  if (number >= stores.size()) fail_no_target(*stores.front(), number);
  return *stores[number];
}

/// Whether any of the stores is reached over the rails.
bool any_remote(const Sources& stores);

/// Whether a segment is read from one object in S3 that has no recorded checksums.
bool is_plain_object(const Segment& segment, const Sources& sources);

/// How many segments in flight keep all the stores busy.
std::size_t concurrency_for(const Sources& stores);

/// The part size for a file of this size. `remote` means that the parts cross the rails.
std::uint64_t part_bytes_for(std::uint64_t file_bytes, bool remote);

/// Passes each segment of a file to `take`. The extents must be in order and must not overlap.
void cut_into_segments(const Entry& entry, const std::vector<Extent>& extents, bool remote,
                       const std::function<void(Segment)>& take);

}  // namespace railyard
