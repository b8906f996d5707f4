// Replies that send a request elsewhere: to another region, or to another URL.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "net/path_set.hpp"
#include "store/s3/http.hpp"

namespace railyard::s3 {

/// The region that a refusal names as the bucket's, in a header or anywhere in its document.
std::optional<std::string> region_named_by(const Response& response);

/// Where one request is sent.
struct RequestUrl {
  Peer peer;         ///< Its own path is not used.
  std::string path;  ///< Encoded, as is the query.
  std::string query;
  bool is_presigned = false;   ///< The query holds a signature, so the request needs none.
  std::string signed_headers;  ///< The names that this signature covers, with ';' between them.

  [[nodiscard]] std::string text() const;
};

/// Whether the reply asks for the same request to be sent to the URL in its Location.
bool is_redirect(std::string_view method, const Response& response);

/// Whether a redirect's target may get the secrets that were meant for the endpoint: it is that
/// endpoint, the bucket's name below it, or another of AWS's names for S3.
bool is_same_service(const Peer& to, const Peer& endpoint, std::string_view bucket);

/// Resolves a Location against the URL that gave it. Throws, naming `subject`, if it is malformed,
/// leaves TLS, or would make the request one for another key or of another kind. Only a read may go
/// to another path, and only by a presigned URL.
RequestUrl follow_redirect(const RequestUrl& from, std::string_view location,
                           std::string_view method, std::string_view bucket, std::string_view key,
                           std::string_view subject);

}  // namespace railyard::s3
