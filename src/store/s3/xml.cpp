#include "store/s3/xml.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <ctime>
#include <pugixml.hpp>
#include <sstream>

#include "base/error.hpp"
#include "base/fork_guard.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "store/s3/http_attempt.hpp"
#include "store/s3/signature.hpp"

namespace railyard::s3 {
namespace {

// Limits the tags and attributes of a document, as each takes some 100 bytes when parsed. A page of
// a listing has about 20,000.
constexpr std::ptrdiff_t max_markup = 500'000;
constexpr std::size_t max_document_bytes = 16 * mib;

// Null unless the body is a whole document with that root. A key may be all spaces.
pugi::xml_node load(pugi::xml_document& document, std::string_view body, const char* root) {
  body = trim(body);
  const auto starts_node = [](char byte) { return byte == '<' || byte == '='; };
  if (body.size() > max_document_bytes || std::ranges::count_if(body, starts_node) > max_markup) {
    fail(ErrorKind::damaged,
         "a server's reply is larger than any that S3 sends; check the endpoint");
  }
  const unsigned options = pugi::parse_escapes | pugi::parse_cdata | pugi::parse_ws_pcdata_single;
  if (!document.load_buffer(body.data(), body.size(), options, pugi::encoding_utf8)) return {};
  return document.child(root);
}

[[noreturn]] void fail_malformed(std::string_view subject) {
  fail(ErrorKind::failed, "cannot {}: the reply is not what S3 sends; check the endpoint", subject);
}

pugi::xml_node require(pugi::xml_document& document, std::string_view body, const char* root,
                       std::string_view subject) {
  const pugi::xml_node node = load(document, body, root);
  if (!node) fail_malformed(subject);
  return node;
}

std::string decode_key(std::string text) {
  std::ranges::replace(text, '+', ' ');
  return percent_decode(text);
}

std::int64_t to_nanoseconds(std::time_t seconds) {
  constexpr std::time_t limit = 9'000'000'000;
  return Duration(std::chrono::seconds(std::clamp(seconds, -limit, limit))).count();
}

// Whole seconds, as a header has them, so that a listing and a HEAD agree.
std::int64_t parse_iso_date(const char* text) {
  std::tm fields{};
  const ForkGuard guard;  // timegm takes the time zone's lock.
  return ::strptime(text, "%Y-%m-%dT%H:%M:%S", &fields) ? to_nanoseconds(::timegm(&fields)) : 0;
}

std::string to_text(const pugi::xml_document& document) {
  std::ostringstream text;
  document.save(text, "", pugi::format_raw);
  return std::move(text).str();
}

}  // namespace

std::optional<ServerError> parse_error(std::string_view body) {
  pugi::xml_document document;
  const pugi::xml_node error = load(document, body, "Error");
  if (!error) return std::nullopt;
  return ServerError{error.child_value("Code"), error.child_value("Message"),
                     error.child_value("Region")};
}

std::optional<std::string> parse_field(std::string_view body, const char* root, const char* child) {
  pugi::xml_document document;
  const pugi::xml_node node = load(document, body, root);
  return node ? std::optional<std::string>(node.child_value(child)) : std::nullopt;
}

bool is_listing_of(std::string_view body, std::string_view prefix) {
  pugi::xml_document document;
  const pugi::xml_node root = load(document, body, "ListBucketResult");
  // Some servers leave IsTruncated out of a last page. A full page then proves nothing.
  constexpr std::uint64_t default_max_keys = 1000;
  const std::uint64_t max_keys =
      parse_unsigned(root.child_value("MaxKeys")).value_or(default_max_keys);
  const std::size_t entries = root.select_nodes("Contents|CommonPrefixes").size();
  const bool tells_end =
      !root.child("IsTruncated").empty() || *root.child_value("NextContinuationToken") != '\0';
  if (!root || (!tells_end && entries >= std::min(max_keys, default_max_keys))) return false;
  // Servers repeat unusual characters in various ways, so only the plain start is compared.
  const auto is_plain = [](char byte) { return byte >= '-' && byte <= 'z'; };
  const std::string_view start(prefix.begin(), std::ranges::find_if_not(prefix, is_plain));
  const pugi::xml_node repeated = root.child("Prefix");
  return !repeated || decode_key(repeated.child_value()).starts_with(start);
}

ListPage parse_list_page(std::string_view body, std::string_view subject) {
  pugi::xml_document document;
  const pugi::xml_node root = require(document, body, "ListBucketResult", subject);
  const bool encoded = std::string_view(root.child_value("EncodingType")) == "url";
  const auto key_in = [&](const pugi::xml_node& node, const char* child) {
    return encoded ? decode_key(node.child_value(child)) : node.child_value(child);
  };

  ListPage page;
  for (const pugi::xml_node& node : root.children("Contents")) {
    const auto size = parse_unsigned(node.child_value("Size"));
    if (!size) fail_malformed(subject);
    ObjectInfo& info = page.objects.emplace_back();
    info.key = key_in(node, "Key");
    if (*size == 0 && is_folder_key(info.key)) {
      info.type = FileType::folder;
    } else {
      info.fingerprint = {*size, std::string(unquoted(node.child_value("ETag")))};
    }
    info.attributes.modified_ns = parse_iso_date(node.child_value("LastModified"));
  }
  for (const pugi::xml_node& node : root.children("CommonPrefixes")) {
    page.objects.push_back({.key = key_in(node, "Prefix"), .type = FileType::folder});
  }

  if (root.child("IsTruncated")
          .text()
          .as_bool(*root.child_value("NextContinuationToken") != '\0')) {
    page.next_token = root.child_value("NextContinuationToken");
    if (page.next_token->empty()) fail_malformed(subject);
  }
  return page;
}

std::optional<std::string> parse_parts_page(std::string_view body, std::string_view subject,
                                            std::vector<PartReceipt>& parts) {
  pugi::xml_document document;
  const pugi::xml_node root = require(document, body, "ListPartsResult", subject);
  for (const pugi::xml_node& node : root.children("Part")) {
    const std::size_t number = node.child("PartNumber").text().as_uint();
    if (number >= 1 && number <= parts.size()) parts[number - 1].etag = node.child_value("ETag");
  }
  if (!root.child("IsTruncated").text().as_bool()) return std::nullopt;
  return root.child_value("NextPartNumberMarker");
}

std::vector<OpenUpload> parse_uploads_page(std::string_view body, std::string_view subject,
                                           std::string_view key) {
  pugi::xml_document document;
  const pugi::xml_node root = require(document, body, "ListMultipartUploadsResult", subject);
  std::vector<OpenUpload> uploads;
  for (const pugi::xml_node& node : root.children("Upload")) {
    if (node.child_value("Key") != key) continue;
    uploads.push_back(
        {node.child_value("UploadId"), parse_iso_date(node.child_value("Initiated"))});
  }
  return uploads;
}

bool lists_no_part(std::string_view body, std::string_view subject) {
  pugi::xml_document document;
  return !require(document, body, "ListPartsResult", subject).child("Part");
}

std::string completion_document(const std::vector<PartReceipt>& parts) {
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("CompleteMultipartUpload");
  unsigned number = 0;
  for (const auto& [etag, crc32c] : parts) {
    pugi::xml_node part = root.append_child("Part");
    part.append_child("PartNumber").text() = ++number;
    part.append_child("ETag").text() = etag.c_str();
    if (!crc32c.empty()) part.append_child("ChecksumCRC32C").text() = crc32c.c_str();
  }
  return to_text(document);
}

std::string deletion_document(const std::string& prefix, const std::vector<std::string>& keys) {
  pugi::xml_document document;
  pugi::xml_node root = document.append_child("Delete");
  root.append_child("Quiet").text() = true;
  for (const std::string& key : keys) {
    root.append_child("Object").append_child("Key").text() = (prefix + key).c_str();
  }
  return to_text(document);
}

bool is_all_deleted(std::string_view body, std::string_view subject) {
  pugi::xml_document document;
  for (const auto& node : require(document, body, "DeleteResult", subject).children("Error")) {
    if (std::string_view(node.child_value("Code")) != "NoSuchKey") return false;
  }
  return true;
}

bool expires_old_versions(std::string_view body, std::string_view prefix) {
  pugi::xml_document document;
  for (const auto& rule : load(document, body, "LifecycleConfiguration").children("Rule")) {
    // A filter by tag or by size leaves some objects out.
    const pugi::xml_node filter = rule.child("Filter");
    const bool is_narrowed = filter.find_child([](const pugi::xml_node& node) {
      return node.type() == pugi::node_element && std::string_view(node.name()) != "Prefix";
    });
    if (std::string_view(rule.child_value("Status")) == "Enabled" && !is_narrowed &&
        rule.child("NoncurrentVersionExpiration") &&
        prefix.starts_with((filter ? filter : rule).child_value("Prefix")))
      return true;
  }
  return false;
}

std::optional<std::int64_t> parse_http_date(std::string_view text) {
  const std::time_t seconds = curl_getdate(std::string(text).c_str(), nullptr);
  return seconds == -1 ? std::nullopt : std::optional(to_nanoseconds(seconds));
}

}  // namespace railyard::s3
