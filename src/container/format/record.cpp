#include "container/format/record.hpp"

#include <algorithm>
#include <tuple>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "container/format/format1/json_record.hpp"
#include "container/format/layout.hpp"

namespace railyard {

namespace {

// A line of JSON, since that is where builds that know only format 1 look for the format.
constexpr std::string_view record_header = "{\"format\":2}\n";
// An unfinished transfer has about 50 values.
constexpr std::size_t max_record_values = 1'000'000;

struct Features {
  std::vector<std::string> to_read;

  static void fields(auto& self, auto& codec) { codec(self.to_read); }
};

// This build knows no features: all that it does is part of format 2 itself.
void require_known(const std::vector<std::string>& features, std::string_view verb,
                   std::string_view location) {
  if (features.empty()) return;
  fail(ErrorKind::unsupported, "to {} {} takes the newer feature '{}'; upgrade Railyard", verb,
       location, features.front().substr(0, 100));
}

Record decode_record(std::string_view frame, std::string_view location) {
  const std::string content = from_frame(frame, location);
  if (content.starts_with(format1::marker)) fail_damaged(location, "it is not a whole record");
  require_known(decode<Features>(content, location, max_record_values).to_read, "read", location);
  auto record = decode<Record>(content, location, max_record_values);
  for (const Anchor& anchor : {record.anchor, record.next_anchor}) {
    if (anchor.number > record.number ||
        anchor.id.find_first_not_of("0123456789abcdef") != std::string::npos)
      fail_damaged(location, "its anchor is malformed");
  }
  return record;
}

}  // namespace

void add_garbage(Record& next, std::uint64_t objects) {
  if (objects == 0) return;
  next.edits.garbage_objects += objects;
  next.edits.last_garbage = next.number;
}

void require_writable(const Record& record, std::string_view location) {
  require_known(record.write_features, "change", location);
}

std::optional<std::uint64_t> number_in(const Record& record, std::string_view name) {
  return parse_unsigned(lookup(record.properties, name).value_or(""));
}

std::string format_record(const Record& record) {
  const std::string content = encode(record);
  // Each value takes a byte at least, so only a large record can have too many.
  if (content.size() > max_record_values) {
    try {
      std::ignore = decode<Features>(content, "", max_record_values);
    } catch (const Error&) {
      fail(ErrorKind::failed,
           "the container has too many unfinished transfers; cancel or prune some");
    }
  }
  return std::string(record_header) + to_frame(content);
}

Record parse_record(std::string_view text, std::string_view location) {
  Record record = text.starts_with(record_header)
                      ? decode_record(text.substr(record_header.size()), location)
                      : format1::parse_record(text, location);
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
