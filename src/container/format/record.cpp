#include "container/format/record.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "container/format/layout.hpp"

namespace railyard {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardRef, key, checksum)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DatasetTag, name, number, checkpoint_number, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Placement, object_class, pack, targets)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PendingVersion, id, sequence, name, kind, folder, origin, plan,
                                   node, crew, nodes, files, bytes, begun_ns, placement, dataset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VersionRecord, transfer, tree, node_trees, committed_ns, base,
                                   leaves_files)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, number, container, properties, writer, time_ns,
                                   operations, last_sequence, catalogue, transfers)

namespace {

constexpr std::size_t max_record_header_bytes = 4 * kib;
// A parsed JSON value takes some 100 bytes of memory. An unfinished transfer has about 30 values.
constexpr std::ptrdiff_t max_record_values = 500'000;
constexpr int max_record_nesting = 16;

bool is_small_enough(std::string_view body) {
  const auto starts_value = [](char byte) { return byte == ',' || byte == '[' || byte == '{'; };
  return body.size() <= max_frame_bytes - max_record_header_bytes &&
         std::ranges::count_if(body, starts_value) <= max_record_values;
}

// A fraction, or a number too large for an integer, has no defined conversion to one.
bool has_whole_numbers(const nlohmann::json& value, int depth = 0) {
  if (!value.is_structured()) return !value.is_number_float();
  return depth < max_record_nesting &&
         std::all_of(
             value.begin(), value.end(),
             [&](const auto& member) { return has_whole_numbers(member, depth + 1); });
}

}  // namespace

std::optional<std::uint64_t> number_in(const Record& record, std::string_view name) {
  return parse_unsigned(lookup(record.properties, name).value_or(""));
}

std::string format_record(const Record& record) {
  nlohmann::json json = record;
  json["newest"] = record.newest ? nlohmann::json(*record.newest) : nlohmann::json();
  const std::string body = json.dump() + '\n';
  if (!is_small_enough(body)) {
    fail(ErrorKind::failed,
         "the container has too many unfinished transfers; cancel or prune some");
  }
  return fmt::format("{{\"format\":{},\"crc32c\":{}}}\n{}", format_number, crc32c(body), body);
}

Record parse_record(std::string_view text, std::string_view location) {
  const std::size_t line_end = text.find('\n');
  const std::string_view body = text.substr(line_end + 1);
  Record record;
  try {
    const auto header =
        nlohmann::json::parse(text.substr(0, std::min(line_end, max_record_header_bytes)));
    if (!header.at("format").is_number_unsigned()) fail_damaged(location, "it has no format");
    const auto format = header.at("format").get<std::uint64_t>();
    if (format > format_number) fail_newer_format(location, format);
    if (format == 0 || header.at("crc32c") != crc32c(body)) {
      fail_damaged(location, "it fails its checksum");
    }
    if (!is_small_enough(body)) fail_damaged(location, "its size is past the format's limit");
    const auto json = nlohmann::json::parse(body);
    if (!has_whole_numbers(json)) fail_damaged(location, "a value in it is malformed");
    json.get_to(record);
    if (!json.at("newest").is_null()) record.newest = json.at("newest").get<VersionRecord>();
  } catch (const nlohmann::json::exception&) {
    fail_damaged(location, "it is not a whole record");
  }
  if (!std::ranges::all_of(record.transfers, is_valid_transfer) ||
      (record.newest && !is_valid_transfer(record.newest->transfer))) {
    fail_damaged(location, "it names a folder that no transfer could have");
  }
  return record;
}

std::optional<Record> read_record(Store& store, std::uint64_t number) {
  const std::string key = layout::record(number);
  std::optional<Record> record;
  get_checked(store, key,
              [&](const std::string& text) { record = parse_record(text, store.url(key)); });
  return record;
}

bool is_valid_transfer(const PendingVersion& transfer) {
  const auto is_one_name = [](const std::string& folder) {
    return folder.find('/') == folder.size() - 1 && !validate_relative_path(folder) &&
           !folder.empty() && !folder.starts_with(".railyard");
  };
  const bool hidden = transfer.folder.starts_with(layout::data) &&
                      transfer.folder.ends_with(layout::hidden_files) &&
                      !validate_relative_path(transfer.folder);
  return (is_one_name(transfer.folder) || hidden) && is_one_name(transfer.id + '/') &&
         !transfer.placement.targets.empty() && transfer.crew.find('/') == std::string::npos;
}

}  // namespace railyard
