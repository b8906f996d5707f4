#include "container/record.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "container/layout.hpp"

namespace railyard {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardRef, key, checksum)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DatasetTag, name, number, checkpoint_number, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Placement, object_class, pack, targets)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reservation, id, sequence, name, kind, folder, origin, plan,
                                   node, crew, nodes, files, bytes, begun_ns, placement, dataset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VersionRecord, transfer, tree, node_trees, committed_ns, base,
                                   leaves_files)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, number, container, properties, writer, time_ns,
                                   operations, last_sequence, catalogue, transfers)

std::string format_record(const Record& record) {
  nlohmann::json json = record;
  json["newest"] = record.newest ? nlohmann::json(*record.newest) : nlohmann::json();
  const std::string body = json.dump() + '\n';
  return fmt::format("{{\"format\":{},\"crc32c\":{}}}\n{}", format_number, crc32c(body), body);
}

Record parse_record(std::string_view text, std::string_view location) {
  const std::size_t line_end = text.find('\n');
  const std::string_view body = text.substr(line_end + 1);
  Record record;
  try {
    const auto header = nlohmann::json::parse(text.substr(0, line_end));
    const auto format = header.at("format").get<std::uint64_t>();
    if (format > format_number) fail_newer_format(location, format);
    if (format == 0 || header.at("crc32c") != crc32c(body)) {
      fail_damaged(location, "it fails its checksum");
    }
    const auto json = nlohmann::json::parse(body);
    json.get_to(record);
    if (!json.at("newest").is_null()) record.newest = json.at("newest").get<VersionRecord>();
  } catch (const nlohmann::json::exception&) {
    fail_damaged(location, "it is not a whole record");
  }
  if (!std::ranges::all_of(record.transfers, is_sound) ||
      (record.newest && !is_sound(record.newest->transfer))) {
    fail_damaged(location, "it names a folder that no transfer could have");
  }
  return record;
}

bool is_sound(const Reservation& transfer) {
  const auto is_one_name = [](const std::string& folder) {
    return folder.find('/') == folder.size() - 1 && !path_objection(folder) && !folder.empty() &&
           !folder.starts_with(".railyard");
  };
  const bool hidden = transfer.folder.starts_with(layout::data) &&
                      transfer.folder.ends_with(layout::hidden_files) &&
                      !path_objection(transfer.folder);
  return (is_one_name(transfer.folder) || hidden) && is_one_name(transfer.id + '/') &&
         !transfer.placement.targets.empty() && transfer.crew.find('/') == std::string::npos;
}

}  // namespace railyard
