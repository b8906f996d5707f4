#include "store/s3/listing.hpp"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/error.hpp"
#include "store/s3/capability_probe.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {
namespace {

bool shows_nothing(const Reply& listing) {
  return listing.body.find("<Contents>") == std::string::npos &&
         listing.body.find("<CommonPrefixes>") == std::string::npos;
}

}  // namespace

Request list_request(const std::string& prefix, Listing listing) {
  Request request{.method = "GET",
                  .verb = "list",
                  .query = {{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", prefix}},
                  .result = "ListBucketResult"};
  if (listing == Listing::folder) request.query["delimiter"] = "/";
  return request;
}

void list_pages(Session& session, Request request, const Store::Visitor& visit) {
  // Renewed after 1, 2, 4... pages, so that a cycle of any length comes back to it.
  std::string earlier_token;
  for (std::uint64_t pages = 1;; ++pages) {
    const Reply reply = send_read(session, request, shows_nothing);
    if (!reply.is_ok()) session.fail_with(request, reply);
    ListPage page = parse_list_page(reply.body, session.subject(request));
    std::ranges::sort(page.objects, {}, &ObjectInfo::key);
    if (!std::ranges::all_of(page.objects, std::cref(visit)) || !page.next_token) return;
    if (*page.next_token == earlier_token)
      fail(ErrorKind::failed, "cannot {}: the server repeats a page", session.subject(request));
    ++session.context().counters.listing_steps;
    if (std::has_single_bit(pages)) earlier_token = *page.next_token;
    request.query["continuation-token"] = *page.next_token;
  }
}

}  // namespace railyard::s3
