#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/store.hpp"

// The documents that S3 sends and takes. `subject` names the request in errors.
namespace railyard::s3 {

struct ServerError {
  std::string code;
  std::string message;
  std::string region;
};

/// Nothing if the body is not an error document.
std::optional<ServerError> parse_error(std::string_view body);

/// The text of a child of the root, if the body is a document with that root.
std::optional<std::string> parse_field(std::string_view body, const char* root, const char* child);

struct ListPage {
  std::vector<ObjectInfo> objects;  ///< With whole keys; common prefixes are folders.
  std::optional<std::string> next_token;
};

/// Whether the body is a page of a listing and, as far as it says, of this prefix.
bool is_listing_of(std::string_view body, std::string_view prefix);

ListPage parse_list_page(std::string_view body, std::string_view subject);

struct PartReceipt {
  std::string etag;
  std::string crc32c;  ///< Base64; empty if the upload uses MD5.

  static void fields(auto& self, auto& codec) { codec(self.etag, self.crc32c); }
};

/// Replaces the ETags of the listed parts. Returns the marker of the next page, if there is one.
std::optional<std::string> parse_parts_page(std::string_view body, std::string_view subject,
                                            std::vector<PartReceipt>& parts);

struct OpenUpload {
  std::string id;
  std::int64_t begun_ns = 0;
};

/// The open uploads of exactly this key.
std::vector<OpenUpload> parse_uploads_page(std::string_view body, std::string_view subject,
                                           std::string_view key);
bool lists_no_part(std::string_view body, std::string_view subject);

std::string completion_document(const std::vector<PartReceipt>& parts);
std::string deletion_document(const std::string& prefix, const std::vector<std::string>& keys);
bool is_all_deleted(std::string_view body, std::string_view subject);

/// Whether a lifecycle configuration has a rule that expires all noncurrent versions below
/// `prefix`.
bool expires_old_versions(std::string_view body, std::string_view prefix);

/// Nanoseconds since 1970, from the date in a header.
std::optional<std::int64_t> parse_http_date(std::string_view text);

}  // namespace railyard::s3
