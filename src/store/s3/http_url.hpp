#pragma once

#include <optional>
#include <string>

#include "net/path_set.hpp"

namespace railyard::s3 {

struct HttpUrl {
  Peer peer;         ///< Its own path is empty.
  std::string path;  ///< Encoded, as is the query.
  std::string query;
  bool has_login = false;  ///< It names a user or a password.
};

/// Nothing unless the text is an HTTP or HTTPS URL or, given a `base`, resolves to one. Dot
/// segments are kept, since they may be part of a key.
std::optional<HttpUrl> parse_http_url(const std::string& text, const std::string& base = {});

}  // namespace railyard::s3
