#include "store/s3/object_reader.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "store/garbled_read.hpp"
#include "store/range_crcs.hpp"
#include "store/s3/capability_probe.hpp"
#include "store/s3/http_attempt.hpp"
#include "store/s3/missed_etag.hpp"
#include "store/s3/object_metadata.hpp"

namespace railyard::s3 {
namespace {

// Two reads in a row must agree, and one of the first two may have been corrupted in transit.
constexpr int max_reads_to_agree = 3;
constexpr std::uint64_t reread_bytes = 64 * mib;

}  // namespace

HeadCache::Head HeadCache::get(Session& session, const Request& request,
                               const Fingerprint& expected) {
  const std::pair name(request.key, expected);
  std::unique_lock lock(mutex_);
  auto slot = slots_.find(name);
  if (!slot) slot = slots_.add(name, std::make_shared<Slot>());
  lock.unlock();

  const std::lock_guard asking(slot->mutex);
  if (slot->head) return *slot->head;
  Head head{send_read(session, request)};
  // A server that ignores If-Match may describe another revision.
  const std::string_view etag = head.reply.header("etag");
  if (head.reply.is_ok() && !etag.empty() && !expected.tag.empty() &&
      !same_etag(etag, expected.tag))
    fail_changed(session.url(request.key));
  // A refusal may not last, as when a policy is being changed.
  if (!head.reply.is_ok()) return head;
  head.crc = server_crc(session, request, head.reply, expected.size);
  return slot->head.emplace(std::move(head));
}

Request ObjectReader::request(std::string_view method) const {
  Request request{.method = method, .verb = "read", .key = key_};
  if (!expected_.tag.empty()) request.headers["if-match"] = '"' + expected_.tag + '"';
  return request;
}

Request ObjectReader::head_request() const {
  Request head = request("HEAD");
  head.headers["x-amz-checksum-mode"] = "ENABLED";
  return head;
}

void ObjectReader::read(std::uint64_t offset, std::span<char> buffer) {
  if (buffer.empty()) return;
  Reply reply = fetch({expected_, offset, buffer});
  if (expected_.tag.empty() || buffer.size() != expected_.size) return;
  check_whole(reply, buffer);
  headers_ = std::move(reply.headers);
}

void ObjectReader::check_whole(const Reply& reply, std::span<char> buffer) {
  // The rest of an interrupted download comes with no CRC, or with that of one part.
  const auto crc = reply.status == 206
                       ? heads_.get(session_, head_request(), expected_).crc
                       : server_crc(session_, head_request(), reply, expected_.size);
  crc ? check_by_crc(*crc, buffer) : check_by_etag(reply, buffer);
}

void ObjectReader::check_by_crc(const ServerCrc& crc, std::span<char> buffer) {
  const auto matches = [&] {
    RangeCrcs crcs(crc.layout, 0);
    crcs.add(0, as_view(buffer));
    return crc.matches(buffer.size(), crcs.values());
  };
  if (matches() || !has_equal_parts(session_, head_request(), crc)) return;
  // A second read distinguishes corruption in transit from damage in the store.
  fetch({expected_, 0, buffer});
  if (!matches()) fail_checksum();
}

void ObjectReader::check_by_etag(const Reply& reply, std::span<char> buffer) {
  const auto etag = possible_md5(reply);
  const auto bucket = session_.bucket();
  if (!etag || has_patterned_etag(*bucket, reply)) return;

  std::string digest = md5(as_view(buffer));
  for (int reads = 1; digest != *etag; ++reads) {
    if (reads == max_reads_to_agree) fail_checksum();
    fetch({expected_, 0, buffer});
    if (std::exchange(digest, md5(as_view(buffer))) != digest) continue;
    if (is_damaged_by_etag(session_, key_, reply)) fail_checksum();
    return;
  }
  bucket->has_md5_etags = true;
}

ObjectMetadata ObjectReader::metadata() {
  if (!headers_) {
    Reply reply = heads_.get(session_, head_request(), expected_).reply;
    if (reply.status == 404 || reply.status == 412) fail_changed(session_.url(key_));
    if (!reply.is_ok()) session_.fail_with(head_request(), reply);
    headers_ = std::move(reply.headers);
  }
  return metadata_in(*headers_, session_.url(key_), session_.context().notify);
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
  if (!buffer.empty()) check_whole(reply, buffer);
  return expected_;
}

std::optional<CrcLayout> ObjectReader::crc_layout() {
  const auto crc = heads_.get(session_, head_request(), expected_).crc;
  return crc ? std::optional(crc->layout) : std::nullopt;
}

void ObjectReader::confirm(std::uint64_t range_bytes, const std::vector<std::uint64_t>& crcs) {
  const auto crc = heads_.get(session_, head_request(), expected_).crc;
  if (!crc || crc->matches(range_bytes, crcs) || !has_equal_parts(session_, head_request(), *crc))
    return;
  // A second read distinguishes corruption in transit from damage in the store.
  if (!crc->matches(reread_bytes, read_crcs(crc->layout))) fail_checksum();
  throw GarbledRead(session_.url(key_));
}

std::vector<std::uint64_t> ObjectReader::read_crcs(CrcLayout layout) {
  const Context& context = session_.context();
  const Buffer window = context.buffers.acquire(mib, context.stop);
  std::vector<std::uint64_t> spans;
  for (std::uint64_t offset = 0; offset < expected_.size; offset += reread_bytes) {
    RangeCrcs crcs(layout, offset);
    stream(offset, std::min(reread_bytes, expected_.size - offset), window.span().first(mib),
           [&](std::uint64_t at, std::string_view bytes) { crcs.add(at, bytes); });
    std::ranges::copy(crcs.values(), std::back_inserter(spans));
  }
  return spans;
}

void ObjectReader::fail_checksum() const {
  fail_damaged(session_.url(key_), "what was read does not match the server's checksum");
}

}  // namespace railyard::s3
