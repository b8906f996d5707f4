// A proxy, a cache or a maintenance page may answer in the store's place. Its 200 stores nothing,
// and its 404 proves no absence. These functions recognise such a foreign reply by the lack of what
// S3 always sends.
#pragma once

#include <string>
#include <string_view>

#include "store/s3/session.hpp"

namespace railyard::s3 {

inline constexpr std::string_view proxy_login_advice =
    "the proxy wants a login; write USER:PASSWORD@ in http_proxy or https_proxy, or name the store "
    "in no_proxy";

/// Whether the reply has headers that only an S3 server sends. Not every S3 server sends them.
bool has_s3_headers(const Response& response);

/// Whether the headers of a successful GET or HEAD are those of an S3 object.
bool describes_object(const Response& response);

/// Whether the reply comes from something other than S3. Only for a reply with no error document.
bool is_foreign(const Request& request, const Response& response);

/// Whether a refusal comes from something other than S3.
bool is_foreign_refusal(const Request& request, const Reply& reply);

/// The title of an HTML page, or the first line of plain text. Empty for any other body.
std::string title_of_page(const Response& response);

}  // namespace railyard::s3
