#include "object_store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "s3_format.hpp"

namespace lab {
namespace {

constexpr size_t max_keys = 1000;
// Small bodies are checked, so that a client that tests the store finds that checksums work.
// Checking large ones would take CPU from the client that is measured.
constexpr size_t max_checked_bytes = 1 << 20;

Reply xml_reply(std::string_view root, std::string_view children, int status = 200) {
  return {.status = status,
          .headers = "Content-Type: application/xml\r\n",
          .text = xml_element(root, children)};
}

std::string user_metadata(const Request& request) {
  std::string lines;
  for (const auto& [name, value] : request.headers) {
    if (name.starts_with("x-amz-meta-")) lines += fmt::format("{}: {}\r\n", name, value);
  }
  return lines;
}

Reply put_reply(const Request& request, const std::string& etag, std::string_view copy_result) {
  if (request.headers.contains("x-amz-copy-source")) {
    return xml_reply(copy_result, xml_text("ETag", etag));
  }
  return {.headers = fmt::format("ETag: {}\r\n", etag)};
}

void check_crc32c(const Request& request, std::string_view body) {
  const std::string claimed = request.headers.get("x-amz-checksum-crc32c");
  if (request.method != "PUT" || claimed.empty() || body.size() >= max_checked_bytes) return;
  if (claimed != crc32c_base64(body)) throw S3Error(400, "BadDigest");
}

}  // namespace

Reply ObjectStore::handle(const Request& request) {
  try {
    check_crc32c(request, body_of(request));
    const std::string bucket = request.path.substr(0, request.path.find('/')) + '/';
    const std::lock_guard lock(mutex_);
    if (request.path.size() <= bucket.size()) return handle_bucket(request, bucket);
    if (request.query.contains("uploadId")) return handle_upload(request);
    return handle_object(request);
  } catch (const S3Error& error) {
    return xml_reply("Error", xml_text("Code", error.what()) + xml_text("Message", error.what()),
                     error.status);
  }
}

void ObjectStore::clear() {
  const std::lock_guard lock(mutex_);
  objects_.clear();
  uploads_.clear();
}

Reply ObjectStore::handle_bucket(const Request& request, const std::string& bucket) {
  if (request.query.contains("delete")) {
    std::string rows;
    for (const std::string& key : xml_column(body_of(request), "Object", "Key")) {
      objects_.erase(bucket + key);
      rows += xml_element("Deleted", xml_text("Key", key));
    }
    return xml_reply("DeleteResult", rows);
  }
  if (request.method != "GET") return {};
  if (request.query.contains("uploads")) return list_uploads(request.query, bucket);
  return list_objects(request.query, bucket);
}

Reply ObjectStore::list_objects(const Fields& query, const std::string& bucket) const {
  const std::string prefix = bucket + query.get("prefix");
  const std::string delimiter = query.get("delimiter");
  // The greatest path that the listing has covered. Encoded, it is the continuation token.
  std::string covered = bucket + query.get("start-after");
  if (query.contains("continuation-token")) {
    covered = percent_decode(query.get("continuation-token"));
  }
  auto next = covered < prefix ? objects_.lower_bound(prefix) : objects_.upper_bound(covered);
  const auto has_more = [&] { return next != objects_.end() && next->first.starts_with(prefix); };

  std::string rows;
  size_t room = std::min(max_keys, std::stoul(query.get("max-keys", std::to_string(max_keys))));
  for (; room > 0 && has_more(); --room, next = objects_.upper_bound(covered)) {
    const auto& [path, object] = *next;
    const size_t cut = delimiter.empty() ? std::string::npos : path.find(delimiter, prefix.size());
    if (cut == std::string::npos) {
      rows += xml_element("Contents", xml_text("Key", path.substr(bucket.size())) +
                                          xml_text("Size", std::to_string(object.content.size)) +
                                          xml_text("ETag", object.etag) +
                                          xml_text("LastModified", iso_date(object.modified)));
      covered = path;
    } else {
      const std::string folder = path.substr(0, cut + delimiter.size());
      rows += xml_element("CommonPrefixes", xml_text("Prefix", folder.substr(bucket.size())));
      covered = folder + '\xff';  // No UTF-8 key has this byte, so all in the folder sort before.
    }
  }
  rows += xml_text("IsTruncated", has_more() ? "true" : "false");
  if (has_more()) rows += xml_text("NextContinuationToken", percent_encode(covered));
  return xml_reply("ListBucketResult", rows);
}

Reply ObjectStore::list_uploads(const Fields& query, const std::string& bucket) const {
  std::string rows = xml_text("IsTruncated", "false");
  for (const auto& [id, upload] : uploads_) {
    if (!upload.path.starts_with(bucket + query.get("prefix"))) continue;
    rows += xml_element("Upload", xml_text("Key", upload.path.substr(bucket.size())) +
                                      xml_text("UploadId", id) +
                                      xml_text("Initiated", iso_date(upload.initiated)));
  }
  return xml_reply("ListMultipartUploadsResult", rows);
}

Reply ObjectStore::handle_object(const Request& request) {
  if (request.method == "GET" || request.method == "HEAD") return get_object(request);
  if (request.method == "PUT") return put_object(request);
  if (request.method == "DELETE") {
    objects_.erase(request.path);
    return {.status = 204};
  }
  if (request.method == "POST" && request.query.contains("uploads")) {
    const std::string id = std::to_string(++serial_);
    uploads_[id] = {request.path, user_metadata(request), std::time(nullptr)};
    return xml_reply("InitiateMultipartUploadResult", xml_text("UploadId", id));
  }
  throw S3Error(405, "MethodNotAllowed");
}

Reply ObjectStore::get_object(const Request& request) const {
  const Object& object = existing(request.path);
  check_preconditions(request);
  Reply reply{.headers = fmt::format("ETag: {}\r\nLast-Modified: {}\r\n{}", object.etag,
                                     http_date(object.modified), object.metadata)};
  const size_t size = object.content.size;
  ByteRange range{.end = size};
  if (request.headers.contains("range") && size > 0) {
    range = parse_range(request.headers.get("range"), size);
    reply.status = 206;
    reply.headers +=
        fmt::format("Content-Range: bytes {}-{}/{}\r\n", range.begin, range.end - 1, size);
  }
  reply.content = object.content.slice(range.begin, range.end);
  return reply;
}

Reply ObjectStore::put_object(const Request& request) {
  check_preconditions(request);
  const Object object = new_object(content_to_put(request), user_metadata(request));
  objects_[request.path] = object;
  return put_reply(request, object.etag, "CopyObjectResult");
}

Reply ObjectStore::handle_upload(const Request& request) {
  const auto found = uploads_.find(request.query.get("uploadId"));
  if (found == uploads_.end()) throw S3Error(404, "NoSuchUpload");
  Upload& upload = found->second;
  if (request.method == "PUT") {
    const Object part = new_object(content_to_put(request), "");
    upload.parts[std::stoul(request.query.get("partNumber"))] = part;
    return put_reply(request, part.etag, "CopyPartResult");
  }
  if (request.method == "GET") {
    std::string rows = xml_text("IsTruncated", "false");
    for (const auto& [number, part] : upload.parts) {
      rows += xml_element("Part", xml_text("PartNumber", std::to_string(number)) +
                                      xml_text("ETag", part.etag) +
                                      xml_text("Size", std::to_string(part.content.size)));
    }
    return xml_reply("ListPartsResult", rows);
  }
  if (request.method != "POST" && request.method != "DELETE") {
    throw S3Error(405, "MethodNotAllowed");
  }
  Reply reply = request.method == "POST" ? complete_upload(request, upload) : Reply{.status = 204};
  uploads_.erase(found);
  return reply;
}

Reply ObjectStore::complete_upload(const Request& request, const Upload& upload) {
  check_preconditions(request);
  Content whole;
  for (const std::string& number : xml_column(body_of(request), "Part", "PartNumber")) {
    const auto part = upload.parts.find(std::stoul(number));
    if (part == upload.parts.end()) throw S3Error(400, "InvalidPart");
    whole.append(part->second.content);
  }
  const Object& object = objects_[upload.path] = new_object(std::move(whole), upload.metadata);
  return xml_reply("CompleteMultipartUploadResult", xml_text("ETag", object.etag));
}

Content ObjectStore::content_to_put(const Request& request) const {
  const std::string source = percent_decode(request.headers.get("x-amz-copy-source"));
  if (source.empty()) return {{request.body}, request.body.size};
  const Content& content = existing(source.substr(source.starts_with('/') ? 1 : 0)).content;
  const std::string header = request.headers.get("x-amz-copy-source-range");
  if (header.empty()) return content;
  const ByteRange range = parse_range(header, content.size);
  return content.slice(range.begin, range.end);
}

ObjectStore::Object ObjectStore::new_object(Content content, std::string metadata) {
  // With the suffix of a multipart upload, no client takes the ETag for an MD5 of the bytes.
  return {std::move(content), fmt::format("\"{:032x}-1\"", ++serial_), std::move(metadata),
          std::time(nullptr)};
}

const ObjectStore::Object& ObjectStore::existing(const std::string& path) const {
  const auto found = objects_.find(path);
  if (found == objects_.end()) throw S3Error(404, "NoSuchKey");
  return found->second;
}

void ObjectStore::check_preconditions(const Request& request) const {
  if (request.headers.get("if-none-match") == "*" && objects_.contains(request.path)) {
    throw S3Error(412, "PreconditionFailed");
  }
  const std::string expected = request.headers.get("if-match");
  if (expected.empty()) return;
  const std::string& etag = existing(request.path).etag;
  if (etag != expected && etag != '"' + expected + '"') throw S3Error(412, "PreconditionFailed");
}

std::string_view ObjectStore::body_of(const Request& request) const {
  const std::span<char> body = arena_.bytes(request.body);
  return {body.data(), body.size()};
}

}  // namespace lab
