#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/validation.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/index.hpp"
#include "container/format/index_merge.hpp"
#include "container/gc/live_set.hpp"
#include "container/gc/pins.hpp"
#include "data/extents.hpp"
#include "front/axl/state_file.hpp"
#include "store/unavailable_store.hpp"
#include "targets.hpp"
#include "transfer/plan.hpp"
#include "transfer/validation.hpp"

namespace railyard::fuzz {
namespace {

constexpr std::string_view input_name = "the input";

struct ZeroReader final : Reader {
  void read(std::uint64_t, std::span<char> buffer) override { std::ranges::fill(buffer, 0); }
};

/// Holds the nodes of one B-tree. Any other object reads as zeros.
class TreeStore final : public UnavailableStore {
 public:
  TreeStore() : UnavailableStore("store", Error(ErrorKind::failed, "it only reads")) {}

  /// The input is a list of B-tree nodes, whose last is the root. Above the leaves, a row's value
  /// is just the number of an earlier node.
  TreeRef plant(std::string_view input) {
    std::vector<ShardRef> planted;
    for (Shard& shard : decode<std::vector<Shard>>(input, input_name)) {
      for (Row& row : shard.rows) {
        const auto child = parse_unsigned(row.value);
        if (shard.level > 0 && child && *child < planted.size()) {
          row.value = encode(planted[*child]);
        } else if (input.starts_with(format1::marker)) {
          row.value.insert(0, 1, format1::marker);
        }
      }
      const std::string key = std::to_string(planted.size());
      const std::string& frame = frames_[key] = to_frame(encode(shard));
      planted.push_back({key, crc32c(std::string_view(frame).substr(0, frame.size() - 4))});
    }
    return {planted.empty() ? ShardRef{} : planted.back()};
  }

  std::optional<std::string> get(Key key) override { return lookup_frame(std::string(key)); }
  std::unique_ptr<Reader> open(Key, const Fingerprint&) override {
    return std::make_unique<ZeroReader>();
  }
  bool is_enabled() override { return true; }

 private:
  [[nodiscard]] std::optional<std::string> lookup_frame(const std::string& key) const {
    return frames_.contains(key) ? std::optional(frames_.at(key)) : std::nullopt;
  }

  std::map<std::string, std::string> frames_;
};

void read_both_ends(const std::vector<Extent>& extents) {
  TreeStore store;
  const Sources sources(8, &store);
  std::array<char, 100> buffer{};
  for (const Extent& extent : extents) {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), extent.length));
    for (const std::uint64_t offset : {extent.file_offset, extent.file_end() - piece.size()}) {
      try {
        read_extents(extents, sources, offset, piece);
      } catch (const Error&) {
        // Most reads fail, since few checksums match the store's zeros.
      }
    }
  }
}

void take_frame(std::string_view input) {
  const std::string start = std::string("RAILYARD").append(input);
  from_frame(start + to_big_endian(crc32c(start), 4), input_name);
}

void take_index(std::string_view input) {
  TreeStore store;
  const TreeRef root = store.plant(input);
  // The collector reads rows with fewer checks than the other readers, so it comes first.
  LiveSet live(store);
  live.watch("v/");
  live.add(root);
  IndexReader reader(store, root);
  reader.first_from("m");
  scan_index(store, root, [&](const IndexEntry& file) {
    expect(!validate_relative_path(file.entry.path), "a path leaves its tree");
    reader.find(file.entry.path);
    if (auto first_row = reader.find(file.entry.path, false))
      reader.add_extents_between(*first_row, 0, file.entry.size);
    read_both_ends(file.extents);
  });
}

void read_tree(const TreeRef& tree) {
  TreeStore store;
  scan_index(store, tree, [](const IndexEntry& file) { read_both_ends(file.extents); });
}

/// The input is one node's row in the map of a node-local version.
void take_node(std::string_view input) { read_tree(decode<NodeTree>(input, input_name).tree); }

void take_catalogue(std::string_view input) {
  TreeStore store;
  Catalogue catalogue(store, {.catalogue = store.plant(input)});
  for (const auto& versions : {catalogue.versions(), catalogue.marked_deleted()}) {
    for (const VersionRecord& version : versions) {
      expect(!validate_relative_path(version.transfer.folder), "a folder leaves its container");
      catalogue.by_name(version.transfer.name);
      catalogue.outcome_of(version.transfer);
      catalogue.removed();
      catalogue.folders_used(version.transfer.name);
    }
  }
}

/// The input is what a record's frame holds.
void take_record(std::string_view input) {
  const Record record = parse_record("{\"format\":2}\n" + to_frame(input), input_name);
  const std::string written = format_record(record);
  expect(format_record(parse_record(written, input_name)) == written, "a record changes");
  TreeStore store;
  Catalogue(store, record).in_use();
  if (record.newest) read_tree(record.newest->tree);
  for (const PendingVersion& transfer : record.transfers) {
    if (transfer.parent) read_tree(transfer.parent->tree);
  }
}

/// No text is refused, since a crash may leave any in a pin.
void take_pin(std::string_view input) {
  Pin all{.from = 100, .older = {7}};
  add_pin(all, input);
  expect(all.covers(100) && all.covers(7), "a pin takes away what another covers");
}

/// The first line stands for the header, with "C" for the checksum.
void take_json_record(std::string_view input) {
  const std::size_t line_end = input.find('\n');
  std::string text(input);
  if (const std::size_t mark = text.find('C'); mark < line_end) {
    text.replace(mark, 1, std::to_string(crc32c(input.substr(line_end + 1))));
  }
  const std::string written = format_record(parse_record(text, input_name));
  expect(format_record(parse_record(written, input_name)) == written, "a record changes");
}

void take_plan(std::string_view input) {
  for (const Segment& segment : parse_batch(input, input_name)) read_both_ends(segment.sources);
}

void take_plan_head(std::string_view input) {
  const std::string written = encode(decode<Plan::Head>(input, input_name));
  expect(encode(decode<Plan::Head>(written, input_name)) == written, "a plan's head changes");
}

void take_receipt(std::string_view input) {
  for (const PartialUpload& file : parse_receipt(input, input_name).partial_uploads) {
    std::uint64_t left = file.first.entry.size - file.first.offset;
    for (std::size_t part = 0; part < file.checksums.size(); ++part) {
      expect(left > 0, "a part lies past the end of its file");
      left -= std::min(left, file.first.length);
    }
  }
}

/// A dataset, and then a manifest of it.
struct CacheFiles {
  checkpoint::Dataset dataset;
  checkpoint::Manifest manifest;

  static void fields(auto& self, auto& codec) { codec(self.dataset, self.manifest); }
};

void take_cache(std::string_view input) {
  const auto files = decode<CacheFiles>(input, input_name);
  const checkpoint::Dataset& dataset = files.dataset;
  if (!is_valid(dataset) || !is_valid(files.manifest, dataset.tag.ranks)) {
    fail_damaged(input_name, "it is unsound");
  }
  expect(is_printable(checkpoint::escape_name(dataset.name())), "a name is no text");
  const auto stream = files.manifest.share.logical_stream(0, "files/");
  expect(are_valid_extents(stream, 0, files.manifest.share.bytes), "a stream cannot be read");
  read_both_ends(stream);
  for (const checkpoint::Membership& membership : files.manifest.memberships) {
    const checkpoint::ParitySet& set = membership.set;
    for (const auto& cell : set.stripe(set.stripe_of(files.manifest.share.rank, 0))) {
      expect(cell.rank < dataset.part_of_rank.size(), "a cell is on no rank");
      expect(cell.bytes <= set.fragment_bytes(), "a cell is too long");
    }
  }
}

void take_axl_state(std::string_view input) {
  const std::string file = fmt::format("railyard-axl 2 {:08x}\n{}", crc32c(input), input);
  axl::State state;
  try {
    state = axl::decode(file, "state");
  } catch (const std::runtime_error& refusal) {
    throw_error(ErrorKind::damaged, refusal.what());
  }
  const std::string written = axl::encode(state);
  expect(axl::encode(axl::decode(written, "state")) == written, "a state changes");
}

}  // namespace

Targets stored_targets() {
  return {{"frame", take_frame},   {"index", take_index},   {"catalogue", take_catalogue},
          {"record", take_record}, {"plan", take_plan},     {"receipt", take_receipt},
          {"cache", take_cache},   {"axl", take_axl_state}, {"json", take_json_record},
          {"node", take_node},     {"pin", take_pin},       {"head", take_plan_head}};
}

}  // namespace railyard::fuzz
