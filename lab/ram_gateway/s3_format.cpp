#include "s3_format.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <isa-l/crc.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <pugixml.hpp>

namespace lab {
namespace {

std::string format_utc(std::time_t time, const char* pattern) {
  std::tm fields{};
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), pattern, gmtime_r(&time, &fields))};
}

}  // namespace

ByteRange parse_range(const std::string& header, size_t size) {
  constexpr std::string_view unit = "bytes=";
  const size_t dash = header.find('-');
  if (!header.starts_with(unit) || dash == std::string::npos) throw S3Error(400, "InvalidArgument");
  const std::string first = header.substr(unit.size(), dash - unit.size());
  const std::string last = header.substr(dash + 1);
  ByteRange range{.end = size};
  if (first.empty()) {
    range.begin = size - std::min(size, std::stoul(last));
  } else {
    range.begin = std::stoul(first);
    if (!last.empty() && std::stoul(last) < size) range.end = std::stoul(last) + 1;
  }
  if (range.begin >= range.end) throw S3Error(416, "InvalidRange");
  return range;
}

std::string xml_element(std::string_view name, std::string_view children) {
  return fmt::format("<{0}>{1}</{0}>", name, children);
}

std::string xml_text(std::string_view name, std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '&') {
      escaped += "&amp;";
    } else if (letter == '<') {
      escaped += "&lt;";
    } else if (letter == '>') {
      escaped += "&gt;";
    } else {
      escaped += letter;
    }
  }
  return xml_element(name, escaped);
}

std::vector<std::string> xml_column(std::string_view document, const char* row, const char* field) {
  pugi::xml_document parsed;
  if (!parsed.load_buffer(document.data(), document.size())) throw S3Error(400, "MalformedXML");
  std::vector<std::string> column;
  for (const pugi::xml_node node : parsed.document_element().children(row)) {
    column.emplace_back(node.child_value(field));
  }
  return column;
}

std::string http_date(std::time_t time) { return format_utc(time, "%a, %d %b %Y %H:%M:%S GMT"); }

std::string iso_date(std::time_t time) { return format_utc(time, "%Y-%m-%dT%H:%M:%S.000Z"); }

std::string crc32c_base64(std::string_view bytes) {
  // ISA-L only reads the buffer, but does not declare it const.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  const uint32_t big_endian = htonl(~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U));
  std::array<unsigned char, 9> text{};
  const int length = EVP_EncodeBlock(
      text.data(), reinterpret_cast<const unsigned char*>(&big_endian), sizeof big_endian);
  return {text.begin(), text.begin() + length};
}

}  // namespace lab
