// A proxy, a cache or a maintenance page may answer in the store's place. Its 200 stores nothing,
// and its 404 proves no absence. These tell such a reply by what S3 always sends.
#pragma once

#include "store/s3/session.hpp"

namespace railyard::s3 {

/// Whether it bears a mark that only an S3 server gives. Not every server gives one.
bool has_store_mark(const Response& response);

/// For a successful GET or HEAD of an object, by its headers alone.
bool describes_object(const Response& response);

/// For a reply that holds no error document.
bool is_foreign(const Request& request, const Response& response);

}  // namespace railyard::s3
