#include "container/format/format1/json_record.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "container/format/layout.hpp"

namespace railyard {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardRef, key, checksum)

void to_json(nlohmann::json& json, const TreeRef& tree) { json = tree.root; }
void from_json(const nlohmann::json& json, TreeRef& tree) { json.get_to(tree.root); }

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DatasetTag, name, number, checkpoint_number, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Placement, object_class, pack, targets)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PendingVersion, id, sequence, name, kind, folder, origin, plan,
                                   node, crew, nodes, files, bytes, begun_ns, placement, dataset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VersionRecord, transfer, tree, node_trees, committed_ns, base,
                                   leaves_files)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, number, container, properties, time_ns, operations,
                                   last_sequence, catalogue, transfers)

namespace format1 {
namespace {

constexpr std::size_t max_header_bytes = 4 * kib;
// A parsed JSON value takes some 100 bytes of memory.
constexpr std::ptrdiff_t max_json_values = 500'000;
constexpr int max_json_nesting = 16;

bool is_small_enough(std::string_view body) {
  const auto starts_value = [](char byte) { return byte == ',' || byte == '[' || byte == '{'; };
  return std::ranges::count_if(body, starts_value) <= max_json_values;
}

// A fraction, or a number too large for an integer, has no defined conversion to one.
bool has_whole_numbers(const nlohmann::json& value, int depth = 0) {
  if (!value.is_structured()) return !value.is_number_float();
  return depth < max_json_nesting &&
         std::all_of(
             value.begin(), value.end(),
             [&](const auto& member) { return has_whole_numbers(member, depth + 1); });
}

void move_properties_to_ledger(Record& record) {
  const auto take = [&](const char* name) {
    const std::uint64_t number = number_in(record, name).value_or(0);
    record.properties.erase(name);
    return number;
  };
  EditLedger& ledger = record.edits;
  ledger.floor = take("edits.floor");
  ledger.last_full.time_ns = static_cast<std::int64_t>(take("edits.marked_ns"));
  ledger.written_bytes = take("edits.written");
  ledger.freed_bytes = take("edits.freed");
  ledger.last.number = take("edits.mark");
  if (ledger.last.number > 0) ledger.last_garbage = record.number;
}

}  // namespace

Record parse_record(std::string_view text, std::string_view location) {
  const std::size_t line_end = text.find('\n');
  const std::string_view body = text.substr(line_end + 1);
  Record record;
  try {
    const auto header = nlohmann::json::parse(text.substr(0, std::min(line_end, max_header_bytes)));
    if (!header.at("format").is_number_unsigned()) fail_damaged(location, "it has no format");
    const auto format = header.at("format").get<std::uint64_t>();
    if (format > format_number) fail_newer_format(location, format);
    if (format != 1 || header.at("crc32c") != crc32c(body))
      fail_damaged(location, "it fails its checksum");
    if (!is_small_enough(body)) fail_damaged(location, "its size is past the format's limit");
    const auto json = nlohmann::json::parse(body);
    if (!has_whole_numbers(json)) fail_damaged(location, "a value in it is malformed");
    json.get_to(record);
    if (!json.at("newest").is_null())
      note_edits(record.newest.emplace(json.at("newest").get<VersionRecord>()));
  } catch (const nlohmann::json::exception&) {
    fail_damaged(location, "it is not a whole record");
  }
  move_properties_to_ledger(record);
  record.permanent_through = record.number;
  // The bookkeeping of these transfers is in format 1 too, so no plan must match theirs.
  for (PendingVersion& transfer : record.transfers) transfer.plan.insert(0, "format-1-");
  return record;
}

void note_edits(VersionRecord& version) {
  if (version.tree.root.key.starts_with(layout::edits)) version.edits = Edits::partly_marked;
}

}  // namespace format1
}  // namespace railyard
