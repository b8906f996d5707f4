#include "store/s3/server_checksum.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <utility>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/text.hpp"
#include "io/parallel.hpp"
#include "store/range_crcs.hpp"
#include "store/s3/http_attempt.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t parts_asked_at_once = 16;
constexpr std::uint64_t max_parts_of_an_upload = 10'000;
constexpr std::array<std::pair<Crc, std::string_view>, 3> crc_headers{
    {{Crc::crc32c, crc32c_header_name},
     {Crc::crc32, "x-amz-checksum-crc32"},
     {Crc::crc64nvme, "x-amz-checksum-crc64nvme"}}};

// A composite, and the ETag of an object that was uploaded in parts, end in "-COUNT".
std::optional<std::uint64_t> part_count_in(std::string_view text) {
  const std::size_t dash = text.rfind('-');
  return dash == std::string_view::npos ? std::nullopt : parse_unsigned(text.substr(dash + 1));
}

Request for_part(Request head, std::uint64_t number) {
  head.query["partNumber"] = std::to_string(number);
  return head;
}

// 0 for an error, or if the server does not say.
std::uint64_t size_in(const Reply& reply) {
  return reply.is_ok() ? parse_unsigned(reply.header("content-length")).value_or(0) : 0;
}

}  // namespace

bool ServerCrc::matches(std::uint64_t range_bytes, const std::vector<std::uint64_t>& crcs) const {
  const auto stored_form = [&](std::uint64_t crc) {
    return to_big_endian(crc, width_bytes(layout.kind));
  };
  std::uint64_t whole = 0;
  std::uint64_t left = object_bytes;
  std::string in_a_row;
  for (const std::uint64_t part : crcs_of_parts(layout, object_bytes, range_bytes, crcs)) {
    const std::uint64_t bytes = std::min(layout.part_bytes, left);
    whole = crc_join(layout.kind, whole, part, bytes);
    in_a_row += stored_form(part);
    left -= bytes;
  }
  // Not every server says which of the two it gives.
  return left == 0 && (value == to_base64(stored_form(whole)) ||
                       value == to_base64(stored_form(crc_of(layout.kind, in_a_row))));
}

std::optional<ServerCrc> server_crc(Session& session, const Request& head, const Reply& reply,
                                    std::uint64_t object_bytes) {
  const auto offered = std::ranges::find_if(
      crc_headers, [&](const auto& each) { return !reply.header(each.second).empty(); });
  if (offered == crc_headers.end() || object_bytes == 0) return std::nullopt;
  const std::string_view text = reply.header(offered->second);
  ServerCrc crc{
      {offered->first, object_bytes}, std::string(text.substr(0, text.find('-'))), object_bytes};

  auto parts = part_count_in(text);
  if (!parts && crc.layout.kind != Crc::crc64nvme &&
      reply.header("x-amz-checksum-type") != "FULL_OBJECT")
    parts = part_count_in(unquoted(reply.header("etag")));
  if (parts.value_or(1) == 1) return crc;
  if (parts > max_parts_of_an_upload) return std::nullopt;
  crc.layout.part_bytes = size_in(session.send(for_part(head, 1)));
  if (crc.layout.part_bytes == 0 || divide_up(object_bytes, crc.layout.part_bytes) != parts)
    return std::nullopt;
  return crc;
}

bool has_equal_parts(Session& session, const Request& head, const ServerCrc& crc) {
  std::atomic<bool> are_equal = true;
  const std::uint64_t all_but_last = (crc.object_bytes - 1) / crc.layout.part_bytes;
  parallel_for(all_but_last, parts_asked_at_once, [&](std::size_t index) {
    if (are_equal && size_in(session.require(for_part(head, index + 1))) != crc.layout.part_bytes)
      are_equal = false;
  });
  return are_equal;
}

bool looks_like_md5(std::string_view etag) {
  return etag.size() == 32 && etag.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::optional<std::string> possible_md5(const Reply& reply) {
  const std::string_view etag = unquoted(reply.header("etag"));
  const std::string_view encryption = reply.header("x-amz-server-side-encryption");
  const bool is_possible =
      looks_like_md5(etag) &&
      reply.header("x-amz-server-side-encryption-customer-algorithm").empty() &&
      (encryption.empty() || encryption == "AES256");
  return is_possible ? std::optional(etag_bytes(etag)) : std::nullopt;
}

bool confirms_md5(const Reply& reply, std::string_view digest) {
  const std::string in_base64 = to_base64(digest);
  const std::string in_hex = to_hex(digest);
  return std::ranges::any_of(reply.headers, [&](const auto& header) {
    const auto& [name, value] = header;
    // A header that is not named for MD5 may just repeat an opaque ETag.
    const bool has_hex_md5 = value == in_hex ? name.find("md5") != std::string::npos
                                             : value.find("md5:" + in_hex) != std::string::npos;
    return has_hex_md5 || value.find(in_base64) != std::string::npos;
  });
}

std::string etag_bytes(std::string_view etag) {
  etag = unquoted(etag);
  std::string bytes;
  for (std::size_t at = 0; at + 2 <= etag.size(); at += 2) {
    unsigned char byte = 0;
    std::from_chars(etag.data() + at, etag.data() + at + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace railyard::s3
