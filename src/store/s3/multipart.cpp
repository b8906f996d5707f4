#include "store/s3/multipart.hpp"

#include "base/codec.hpp"
#include "base/error.hpp"
#include "store/memory_payload.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {
namespace {

constexpr int most_pages_of_parts = 10'000;

struct Upload {
  std::string id;
  Integrity integrity = Integrity::md5;

  static void fields(auto& self, auto& codec) { codec(self.id, self.integrity); }
};

Upload address(const Session& session, Request& request, std::string_view method,
               std::string_view handle) {
  auto upload = decode<Upload>(handle, session.locate(request.key));
  request.method = method;
  request.query["uploadId"] = upload.id;
  return upload;
}

bool has_gone(const Reply& reply) {
  return reply.code == "NoSuchUpload" || (reply.status == 404 && reply.code != "NoSuchBucket");
}

Reply complete(Session& session, Request request, const std::vector<PartReceipt>& parts) {
  const std::string document = completion_document(parts);
  MemoryPayload payload(document);
  CheckedBody body(payload, Integrity::md5, session.context());
  request.body = &body;
  request.result = "CompleteMultipartUploadResult";
  request.demand.patient = true;
  return session.send(request);
}

// A part that was sent twice has the same bytes, but where the server encrypts, another ETag.
bool refresh_etags(Session& session, Request request, std::vector<PartReceipt>& parts) {
  request.method = "GET";
  for (int page = 0; page < most_pages_of_parts; ++page) {
    const Reply reply = session.send(request);
    if (has_gone(reply)) return false;
    if (!reply.is_ok()) session.fail_with(request, reply);
    const auto marker = parse_parts_page(reply.body, session.subject(request), parts);
    if (!marker) break;
    request.query["part-number-marker"] = *marker;
  }
  return true;
}

}  // namespace

std::string begin_multipart(Session& session, Request request, Integrity integrity) {
  request.method = "POST";
  request.query["uploads"];
  request.result = "InitiateMultipartUploadResult";
  request.headers["content-length"] = "0";
  if (integrity == Integrity::crc32c) request.headers["x-amz-checksum-algorithm"] = "CRC32C";
  const Reply reply = session.require(request);
  return encode(Upload{parse_field(reply.body, request.result, "UploadId").value(), integrity});
}

std::string put_multipart(Session& session, Request request, std::string_view handle, Part part,
                          Payload& payload, bool trailers) {
  const Upload upload = address(session, request, "PUT", handle);
  request.query["partNumber"] = std::to_string(part.index + 1);
  const auto body = body_for(payload, upload.integrity, trailers, session.context());
  request.body = body.get();
  const Reply reply = session.send(request);
  if (has_gone(reply)) throw StartOver(session.locate(request.key));
  if (!reply.is_ok()) session.fail_with(request, reply);
  return encode(PartReceipt{std::string(reply.header("etag")),
                            upload.integrity == Integrity::crc32c ? body->checksum() : ""});
}

bool finish_multipart(Session& session, Request request, std::string_view handle,
                      const std::vector<std::string>& receipts) {
  address(session, request, "POST", handle);
  std::vector<PartReceipt> parts;
  parts.reserve(receipts.size());
  for (const std::string& receipt : receipts) {
    parts.push_back(decode<PartReceipt>(receipt, session.locate(request.key)));
  }

  // Ceph answers 500 for an upload that has been aborted, which no retry would mend.
  Request first_try = request;
  first_try.expects_internal_error = true;
  Reply reply = complete(session, first_try, parts);
  if (reply.code == "InvalidPart" || reply.status == 500) {
    if (!refresh_etags(session, request, parts)) return false;
    reply = complete(session, request, parts);
  }
  if (has_gone(reply) || reply.code == "InvalidPart") return false;
  if (!reply.is_ok()) session.fail_with(request, reply);
  return true;
}

void abort_multipart(Session& session, Request request, std::string_view handle) {
  address(session, request, "DELETE", handle);
  const Reply reply = session.send(request);
  if (!reply.is_ok() && !has_gone(reply)) session.fail_with(request, reply);
}

}  // namespace railyard::s3
