#pragma once

#include <string>

#include "store/s3/session.hpp"
#include "store/store.hpp"

namespace railyard::s3 {

/// The request for the first page of the keys that start with `prefix`.
Request list_request(const std::string& prefix, Listing listing);

/// Visits the entries of all pages, with their whole keys, until `visit` returns false. Each page
/// is sorted, but pages come in the server's order, and may repeat a folder.
void list_pages(Session& session, Request request, const Store::Visitor& visit);

}  // namespace railyard::s3
