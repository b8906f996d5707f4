#include "store/s3/object_reader.hpp"

#include <algorithm>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "store/garbled_read.hpp"
#include "store/s3/capability_probe.hpp"
#include "store/s3/http_attempt.hpp"

namespace railyard::s3 {
namespace {

// An ETag of 32 digits is the MD5 of the bytes, unless the server encrypts them.
bool has_md5_etag(const Reply& reply) {
  const std::string_view etag = unquoted(reply.header("etag"));
  return etag.size() == 32 && etag.find_first_not_of("0123456789abcdef") == std::string::npos &&
         reply.header("x-amz-server-side-encryption-customer-algorithm").empty() &&
         !reply.header("x-amz-server-side-encryption").starts_with("aws:kms");
}

bool matches_server_checksum(const Reply& reply, std::string_view bytes) {
  const std::string_view crc = reply.header(crc32c_header_name);
  if (!crc.empty() && crc.find('-') == std::string::npos)
    return crc == crc32c_header(crc32c(bytes));
  return !has_md5_etag(reply) || same_etag(reply.header("etag"), to_hex(md5(bytes)));
}

}  // namespace

Request ObjectReader::request(std::string_view method) const {
  Request request{.method = method, .verb = "read", .key = key_};
  if (!expected_.tag.empty()) request.headers["if-match"] = '"' + expected_.tag + '"';
  return request;
}

void ObjectReader::read(std::uint64_t offset, std::span<char> buffer) {
  if (buffer.empty()) return;
  const bool checkable = !expected_.tag.empty() && buffer.size() == expected_.size;
  // A second read distinguishes corruption in transit from damage in the store.
  for (int tries = 0; tries < 2; ++tries) {
    const Reply reply = fetch({expected_, offset, buffer});
    if (!checkable || matches_server_checksum(reply, as_view(buffer))) return;
  }
  fail_checksum();
}

void ObjectReader::stream(std::uint64_t offset, std::uint64_t length, std::span<char> window,
                          const WindowSink& sink) {
  if (length == 0) return;
  fetch({.expected = expected_,
         .offset = offset,
         .buffer = window,
         .sink = sink,
         .stream_bytes = length});
}

Reply ObjectReader::fetch(Download download) {
  Request get = request("GET");
  get.download = &download;
  if (!expected_.tag.empty() && download.size() == expected_.size) {
    get.headers["x-amz-checksum-mode"] = "ENABLED";
  }
  Reply reply = send_read(session_, get);
  // A hedge may have ended well with bytes that the failed attempt had already delivered.
  if (download.sink_failure) std::rethrow_exception(download.sink_failure);
  if (reply.is_ok() && download.filled_bytes == download.size()) return reply;

  if (reply.status == 200 && download.size() < expected_.size &&
      parse_unsigned(reply.header("content-length")) == expected_.size) {
    fail(ErrorKind::unsupported, "cannot {}: the server ignores Range; check the endpoint",
         session_.subject(get));
  }
  if (reply.is_ok() || reply.status == 412 || reply.status == 416) {
    fail_changed(session_.url(key_));
  }
  session_.fail_with(get, reply);
}

std::optional<Fingerprint> ObjectReader::read_if_placed(std::uint64_t likely_bytes,
                                                        const SmallReads::Placer& place) {
  Download download;
  bool is_known = false;
  download.adopt = [&](const Response& response) {
    const auto size = parse_unsigned(response.header("content-length"));
    if (is_known || !size || response.status != 200) return false;
    is_known = true;
    download.expected = expected_ = {*size, std::string(unquoted(response.header("etag")))};
    download.buffer = place(*size).value_or(std::span<char>());
    return !download.buffer.empty();
  };
  Request get = request("GET");
  get.download = &download;
  get.options.bytes = likely_bytes;
  get.headers["x-amz-checksum-mode"] = "ENABLED";
  const Reply reply = send_read(session_, get);
  if (!reply.is_ok() && reply.status != 416) session_.fail_with(get, reply);
  // adopt() is called on the first byte of the body, which an empty object does not have.
  if (!is_known && reply.header("content-length") == "0") download.adopt(reply);
  if (!is_known) return std::nullopt;

  const std::span<char> buffer = download.buffer;
  if (download.filled_bytes < buffer.size()) fail_changed(session_.url(key_));
  if (!buffer.empty() && !matches_server_checksum(reply, as_view(buffer))) read(0, buffer);
  return expected_;
}

void ObjectReader::confirm(std::uint64_t part_bytes, const std::vector<std::uint32_t>& checksums) {
  if (agrees_with_server(part_bytes, checksums)) return;
  // A second read distinguishes corruption in transit from damage in the store.
  if (!agrees_with_server(part_bytes, read_checksums(part_bytes))) fail_checksum();
  throw GarbledRead(session_.url(key_));
}

std::vector<std::uint32_t> ObjectReader::read_checksums(std::uint64_t part_bytes) {
  const Context& context = session_.context();
  const std::uint64_t window = std::min(part_bytes, context.buffers.fair_bytes());
  const Buffer buffer = context.buffers.acquire(window, context.stop);
  std::vector<std::uint32_t> checksums(divide_up(expected_.size, part_bytes));
  for (std::uint64_t offset = 0; offset < expected_.size;) {
    const auto piece = buffer.span().first(
        std::min({window, part_bytes - offset % part_bytes, expected_.size - offset}));
    fetch({expected_, offset, piece});
    std::uint32_t& checksum = checksums[offset / part_bytes];
    checksum = crc32c(as_view(piece), checksum);
    offset += piece.size();
  }
  return checksums;
}

bool ObjectReader::agrees_with_server(std::uint64_t part_bytes,
                                      const std::vector<std::uint32_t>& checksums) {
  Request head = request("HEAD");
  head.headers["x-amz-checksum-mode"] = "ENABLED";
  const Reply reply = session_.send(head);
  const std::string_view offered = reply.header(crc32c_header_name);
  if (!reply.is_ok() || offered.empty()) return true;

  std::string in_a_row;
  for (const std::uint32_t checksum : checksums) in_a_row += to_big_endian(checksum, 4);
  const std::uint32_t whole = crc32c_of_blocks(checksums, part_bytes, expected_.size);
  const std::string of_parts = crc32c_header(crc32c(in_a_row));
  if (offered == crc32c_header(whole) || offered.starts_with(of_parts)) return true;

  // A checksum of parts can be compared only if the object was uploaded with the part size in which
  // it was read.
  const std::string_view etag = expected_.tag;
  if (etag.find('-') != std::string_view::npos) {
    if (!etag.ends_with(fmt::format("-{}", checksums.size()))) return true;
    head.query["partNumber"] = "1";
    if (parse_unsigned(session_.send(head).header("content-length")) != part_bytes) return true;
  }
  return false;
}

void ObjectReader::fail_checksum() const {
  fail_damaged(session_.url(key_), "what was read does not match the server's checksum");
}

}  // namespace railyard::s3
