#include "store/s3/multipart.hpp"

#include <algorithm>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "store/s3/http_attempt.hpp"
#include "store/s3/server_checksum.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {
namespace {

constexpr int max_pages_of_parts = 10'000;
// The timeout of a long-running request, which in effect waits ten times as long.
constexpr Duration unhedged_timeout = 1s;
// Servers give times in whole seconds, and their gateways' clocks differ a little.
constexpr Duration clock_slack = 2s;

struct Upload {
  std::string id;
  Integrity integrity = Integrity::md5;
  // When, by the server's clock, orphaned uploads may have begun. Both are 0 if there can be none.
  std::int64_t orphans_from_ns = 0;
  std::int64_t orphans_until_ns = 0;

  static void fields(auto& self, auto& codec) {
    codec(self.id, self.integrity, self.orphans_from_ns, self.orphans_until_ns);
  }
};

Upload address(const Session& session, Request& request, std::string_view method,
               std::string_view handle) {
  auto upload = decode<Upload>(handle, session.url(request.key));
  request.method = method;
  request.query["uploadId"] = upload.id;
  return upload;
}

bool has_gone(const Reply& reply) {
  return reply.code == "NoSuchUpload" || (reply.status == 404 && reply.code != "NoSuchBucket");
}

Reply complete(Session& session, Request request, const std::vector<PartReceipt>& parts) {
  request.result = "CompleteMultipartUploadResult";
  request.options.long_running = true;
  return session.send(std::move(request), completion_document(parts));
}

// A part that was sent twice has the same bytes, but where the server encrypts, another ETag.
bool refresh_etags(Session& session, Request request, std::vector<PartReceipt>& parts) {
  request.method = "GET";
  for (int page = 0; page < max_pages_of_parts; ++page) {
    const Reply reply = session.send(request);
    if (has_gone(reply)) return false;
    if (reply.code == "AccessDenied") return true;  // The ETags may well be right as they are.
    if (!reply.is_ok()) session.fail_with(request, reply);
    const auto marker = parse_parts_page(reply.body, session.subject(request), parts);
    if (!marker) break;
    request.query["part-number-marker"] = *marker;
  }
  return true;
}

// A completed upload looks like an aborted one. The object's ETag tells them apart if it is the MD5
// of its parts' MD5s; with any other the file starts over. An older object may well have the same
// size and transfer id.
bool is_made_of(Session& session, const Request& upload, const std::vector<PartReceipt>& parts) {
  std::string digests;
  for (const PartReceipt& part : parts) digests += etag_bytes(part.etag);
  const Request head{.method = "HEAD",
                     .verb = "read",
                     .key = upload.key,
                     .options = {.endpoints = upload.options.endpoints}};
  const Reply reply = session.send(head);
  if (!reply.is_ok() && reply.status != 404 && reply.status != 403) session.fail_with(head, reply);
  return same_etag(reply.header("etag"), fmt::format("{}-{}", to_hex(md5(digests)), parts.size()));
}

// The losing attempt of a hedged request would leave an orphaned upload, so the request is hedged
// only once a gateway seems to hang.
Reply initiate(Session& session, const Request& request) {
  const Duration timeout =
      std::min(unhedged_timeout, session.config().policy.transaction_timeout / 10);
  Request unhedged = request;
  unhedged.options.long_running = true;
  unhedged.options.timeout = timeout;
  const Instant start = session.now();
  try {
    return session.require(unhedged);
  } catch (const Error& error) {
    const bool timed_out = session.now() - start >= timeout;
    if (error.kind() != ErrorKind::unavailable || !timed_out) throw;
  }
  Reply reply = session.require(request);
  ++reply.sends;
  return reply;
}

// Call this only after the upload is complete: until then, an empty upload may be the one that a
// crew chooses. Another program's upload is recognised by having parts, or by when it began.
void abort_orphaned_uploads(Session& session, Request request, const Upload& finished) {
  if (finished.orphans_until_ns == 0) return;
  const Request listing{.method = "GET",
                        .verb = "list the uploads of",
                        .query = {{"uploads", ""}, {"prefix", request.key}},
                        .options = request.options,
                        .result = "ListMultipartUploadsResult"};
  try {
    const std::string subject = session.subject(listing);
    for (const auto& [id, begun_ns] :
         parse_uploads_page(session.require(listing).body, subject, request.key)) {
      if (begun_ns < finished.orphans_from_ns || begun_ns > finished.orphans_until_ns) continue;
      request.query = {{"uploadId", id}};
      request.method = "GET";
      const Reply parts = session.send(request);
      if (!parts.is_ok() || !lists_no_part(parts.body, subject)) continue;
      request.method = "DELETE";
      session.send(request);
    }
  } catch (const Error& error) {
    // The file is whole, and an orphaned upload holds no data. Not everyone may list uploads.
    if (error.kind() == ErrorKind::cancelled) throw;
  }
}

}  // namespace

std::string begin_multipart(Session& session, Request request, Integrity integrity) {
  request.method = "POST";
  request.query["uploads"];
  request.result = "InitiateMultipartUploadResult";
  request.headers["content-length"] = "0";
  if (integrity == Integrity::crc32c) request.headers["x-amz-checksum-algorithm"] = "CRC32C";
  const Instant start = session.now();
  const Reply reply = initiate(session, request);
  Upload upload{parse_field(reply.body, request.result, "UploadId").value(), integrity};
  if (const auto date_ns = parse_http_date(reply.header("date")); date_ns && reply.sends > 1) {
    const Duration took = session.now() - start;
    upload.orphans_from_ns = *date_ns - (took + clock_slack).count();
    upload.orphans_until_ns = *date_ns + clock_slack.count();
  }
  return encode(upload);
}

std::string put_multipart(Session& session, Request request, std::string_view handle, Part part,
                          Payload& payload, bool trailers) {
  const Upload upload = address(session, request, "PUT", handle);
  request.query["partNumber"] = std::to_string(part.index + 1);
  const auto body = body_for(payload, upload.integrity, trailers, session.context());
  request.body = body.get();
  const Reply reply = session.send(request);
  if (has_gone(reply)) throw TransferStateLost(session.url(request.key));
  if (!reply.is_ok()) session.fail_with(request, reply);
  return encode(PartReceipt{std::string(reply.header("etag")),
                            upload.integrity == Integrity::crc32c ? body->checksum() : ""});
}

bool finish_multipart(Session& session, Request request, std::string_view handle,
                      const std::vector<std::string>& receipts) {
  const Upload upload = address(session, request, "POST", handle);
  std::vector<PartReceipt> parts;
  parts.reserve(receipts.size());
  for (const std::string& receipt : receipts) {
    parts.push_back(decode<PartReceipt>(receipt, session.url(request.key)));
  }

  // Ceph answers 500 for an upload that has been aborted, and no retry would change that.
  Request first_try = request;
  first_try.expects_internal_error = true;
  Reply reply = complete(session, first_try, parts);
  if (reply.code == "InvalidPart" || reply.status == 500) {
    if (!refresh_etags(session, request, parts)) return is_made_of(session, request, parts);
    reply = complete(session, request, parts);
  }
  if (has_gone(reply) || reply.code == "InvalidPart") return is_made_of(session, request, parts);
  if (!reply.is_ok()) session.fail_with(request, reply);
  abort_orphaned_uploads(session, request, upload);
  return true;
}

void abort_multipart(Session& session, Request request, std::string_view handle) {
  address(session, request, "DELETE", handle);
  const Reply reply = session.send(request);
  if (!reply.is_ok() && !has_gone(reply)) session.fail_with(request, reply);
}

}  // namespace railyard::s3
