#include "container/format/index.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "container/container.hpp"
#include "container/format/layout.hpp"
#include "transfer/validation.hpp"

namespace railyard {
namespace {

constexpr std::size_t offset_suffix_bytes = 1 + sizeof(std::uint64_t);
constexpr std::uint64_t max_index_entry_bytes = INT64_MAX;
// An index of this size lies in the record and the catalogue, and costs no request of its own.
constexpr std::uint64_t max_inline_index_bytes = 2 * kib;

struct IndexSummary {
  bool written = false;  ///< The rows refer to leaves.
  std::vector<Row> rows;

  static void fields(auto& self, auto& codec) { codec(self.written, self.rows); }
};

std::string extent_key(const std::string& path, std::uint64_t offset) {
  return path + '\0' + to_big_endian(offset);
}

// What an index requires of an extent, beyond the checks that apply to all extents.
bool belongs_in_index(const Extent& extent) {
  return extent.object.tag.empty() && extent.is_checked() && !is_folder_key(extent.key) &&
         !validate_relative_path(extent.key);
}

// Adds a row of further extents to `file`. Returns false if the row is the next entry instead.
bool add_extents(IndexEntry& file, const Row& row, std::string_view location) {
  const std::string& path = file.entry.path;
  if (row.key.find('\0') == std::string::npos) return false;
  if (row.key.size() != path.size() + offset_suffix_bytes || !row.key.starts_with(path + '\0')) {
    fail_damaged(location, "it has extents of no file");
  }
  std::ranges::move(decode<std::vector<Extent>>(row.value, location),
                    std::back_inserter(file.extents));
  return true;
}

}  // namespace

bool is_special_type(std::uint32_t type) {
  return type == S_IFIFO || type == S_IFSOCK || type == S_IFCHR || type == S_IFBLK;
}

void validate(const IndexEntry& file, std::string_view location) {
  const Entry& entry = file.entry;
  const auto refuse = [&](std::string_view why) {
    fail_damaged(location, fmt::format("the entry '{}' is unusable, as {}", entry.path, why));
  };
  if (const auto objection = validate_relative_path(entry.path)) refuse(*objection);
  if (entry.type > FileType::link ||
      is_folder_key(entry.path) != (entry.type == FileType::folder) ||
      entry.size > (entry.type == FileType::file ? max_index_entry_bytes : 0) ||
      entry.link_target.empty() == (entry.type == FileType::link) ||
      entry.link_target.find('\0') != std::string::npos ||
      (entry.special != 0 &&
       (!is_special_type(entry.special) || entry.type != FileType::file || entry.size > 0)) ||
      (entry.type == FileType::folder && !file.names.empty())) {
    refuse("its kind is malformed");
  }
  for (const Extent& extent : file.extents) {
    if (extent.layout > Layout::coded) {
      fail(ErrorKind::unsupported, "{} has a layout for {} that needs a newer Railyard; upgrade it",
           location, entry.path);
    }
  }
  if (!are_valid_extents(file.extents, 0, entry.size) ||
      !std::ranges::all_of(file.extents, belongs_in_index)) {
    refuse("an extent of it is malformed");
  }
}

std::vector<Extent> extents_in(const Row& row, std::string_view location) {
  if (row.key.find('\0') == std::string::npos)
    return decode<IndexEntry>(row.value, location).extents;
  return decode<std::vector<Extent>>(row.value, location);
}

std::optional<IndexEntry> IndexReader::first_from(std::string_view from, bool all_extents) {
  std::optional<IndexEntry> file;
  tree_.scan(from, [&](const Row& row) {
    if (file) return add_extents(*file, row, location_);
    if (row.key.find('\0') != std::string::npos) return true;
    file = decode<IndexEntry>(row.value, location_);
    file->entry.path = row.key;
    // Stop once the extents reach the end of the file: the next row may be in another shard.
    return all_extents &&
           (file->extents.empty() ? 0 : file->extents.back().file_end()) < file->entry.size;
  });
  if (file) validate(*file, location_);
  return file;
}

std::optional<IndexEntry> IndexReader::find(const std::string& path, bool all_extents) {
  return tree_.find(path) ? first_from(path, all_extents) : std::nullopt;
}

void IndexReader::add_extents_between(IndexEntry& file, std::uint64_t from, std::uint64_t to) {
  if (!file.extents.empty() && file.extents.back().file_end() >= std::min(to, file.entry.size))
    return;
  const std::string end = extent_key(file.entry.path, to);
  tree_.scan(extent_key(file.entry.path, from),
             [&](const Row& row) { return row.key < end && add_extents(file, row, location_); });
  validate(file, location_);
}

std::vector<Extent> extents_of(const WrittenSegment& written) {
  const Segment& segment = written.segment;
  if (written.object_extents) return *written.object_extents;
  if (segment.length == 0 || written.hole) return {};
  const auto [target, key] = layout::split_target(written.key);
  return {{.file_offset = segment.offset,
           .length = segment.length,
           .targets = {target},
           .key = std::string(key),
           .object = {segment.entry.size},
           .stored_offset = segment.offset,
           .stored_bytes = segment.length,
           .block_bytes = checksum_block_bytes,
           .checksums = written.checksums,
           .hashes = written.hashes}};
}

std::optional<IndexEntry> IndexCursor::next() {
  const Row* row = rows_.row();
  if (row == nullptr) return std::nullopt;
  auto file = decode<IndexEntry>(row->value, location_);
  const std::string& path = file.entry.path = row->key;

  for (rows_.advance(); (row = rows_.row()) != nullptr; rows_.advance()) {
    if (row->key <= path) fail_damaged(location_, "its rows are out of order");
    if (!add_extents(file, *row, location_)) break;
  }
  validate(file, location_);
  return file;
}

void scan_index(Store& store, const TreeRef& tree,
                const std::function<void(const IndexEntry&)>& visit) {
  IndexCursor cursor(store, tree);
  while (const auto file = cursor.next()) visit(*file);
}

std::vector<Row> rows_of(IndexEntry file) {
  std::vector<Row> rows{{file.entry.path}};
  const auto later = std::ranges::find_if(
      file.extents, [](const Extent& extent) { return extent.file_offset > 0; });
  std::for_each(later, file.extents.end(), [&](const Extent& extent) {
    rows.push_back({extent_key(file.entry.path, extent.file_offset), encode(std::vector{extent})});
  });
  file.extents.erase(later, file.extents.end());
  rows.front().value = encode(file);
  return rows;
}

VersionSink::VersionSink(Store& store, Setup setup, Runtime& runtime)
    : store_(store),
      setup_(std::move(setup)),
      data_folder_(layout::data_of(setup_.transfer.id)),
      object_writer_(store, setup_.transfer, setup_.node.value_or(0)),
      holder_(holder_of_files(store, setup_.transfer)),
      runtime_(runtime) {}

FileSpec VersionSink::file_spec_for(const Segment& segment) const {
  const Entry& entry = segment.entry;
  FileSpec file = spec_of(entry, setup_.transfer.folder + entry.path);
  file.read_only = true;
  if (file.attributes) {
    // The source's time stays in the index only. On the stored file, an old time would make the
    // file system's purge delete it at once.
    file.attributes->modified_ns = setup_.transfer.begun_ns;
    file.attributes->mode = segment.access().mode;
  }
  // Control characters are legal in a key, but break the listings of other tools.
  const bool nameable =
      !holder_.validate_key(file.key) && (holder_.traits().file_system || is_printable(file.key));
  if (!nameable) {
    file.key = fmt::format("{}file-{}-{}{}", data_folder_, setup_.node.value_or(0), segment.ordinal,
                           entry.type == FileType::folder ? "/" : "");
  }
  file.key = layout::on_target(setup_.transfer.placement.targets.front(), file.key);
  return file;
}

std::string VersionSink::summarize(const std::vector<WrittenSegment>& batch) {
  IndexSummary summary;
  for (const WrittenSegment& written : batch) {
    const Segment& segment = written.segment;
    const std::vector<Extent> extents = extents_of(written);
    const std::string& path = segment.entry.path;
    if (segment.part == 0) {
      const FileId id{setup_.transfer.sequence, segment.ordinal};
      const std::uint32_t writer = segment.entry.writer;
      summary.rows.push_back(
          {path,
           encode(IndexEntry{segment.entry, id,
                             writer == Attributes::unknown ? setup_.rank : writer, extents})});
    } else if (!extents.empty()) {
      summary.rows.push_back({extent_key(path, extents.front().file_offset), encode(extents)});
    }
  }
  return encode(summary);
}

std::string VersionSink::combine(const std::vector<std::string>& summaries) {
  TreeWriter shards = writer();
  IndexSummary whole{.written = true};
  std::vector<Row> loose;
  const auto write_loose = [&] {
    std::ranges::move(shards.write_level(0, std::exchange(loose, {})),
                      std::back_inserter(whole.rows));
  };
  for (const std::string& encoded : summaries) {
    auto summary = decode<IndexSummary>(encoded, data_folder_);
    if (summary.written) write_loose();
    std::ranges::move(summary.rows, std::back_inserter(summary.written ? whole.rows : loose));
  }
  if (whole.rows.empty() && size_of(loose) < leaf_bytes) return encode(IndexSummary{false, loose});
  write_loose();
  shards.flush();
  return encode(whole);
}

TreeRef VersionSink::finish(const std::string& summary) {
  auto [written, rows] = decode<IndexSummary>(summary, data_folder_);
  TreeRef tree;
  if (!written && size_of(rows) <= max_inline_index_bytes) {
    for (Row& row : rows) tree.pending.emplace(std::move(row.key), std::move(row.value));
    return tree;
  }
  TreeWriter shards = writer();
  tree.root = shards.write_root(0, written ? rows : shards.write_level(0, rows));
  shards.flush();
  return tree;
}

TreeWriter VersionSink::writer() const { return {store_, data_folder_ + "tree-", runtime_}; }

}  // namespace railyard
