// A proxy, a cache or a maintenance page may answer in the store's place. Its 200 stores nothing,
// and its 404 proves no absence. These functions recognise such a foreign reply by the lack of what
// S3 always sends.
#pragma once

#include "store/s3/session.hpp"

namespace railyard::s3 {

/// Whether the reply has headers that only an S3 server sends. Not every S3 server sends them.
bool has_s3_headers(const Response& response);

/// Whether the headers of a successful GET or HEAD are those of an S3 object.
bool describes_object(const Response& response);

/// Whether the reply comes from something other than S3. Only for a reply with no error document.
bool is_foreign(const Request& request, const Response& response);

}  // namespace railyard::s3
