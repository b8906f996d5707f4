#include "store/s3/foreign_reply.hpp"

#include "base/text.hpp"
#include "store/s3/http_attempt.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t md5_digits = 32;

bool has_result(const Request& request, const Response& response) {
  if (request.query.contains("list-type")) {
    const auto prefix = request.query.find("prefix");
    return is_listing_of(response.body, prefix == request.query.end() ? "" : prefix->second);
  }
  const auto upload = parse_field(response.body, request.result, "UploadId");
  const bool initiates = request.method == "POST" && request.query.contains("uploads");
  return upload && !(initiates && upload->empty());
}

}  // namespace

bool has_s3_headers(const Response& response) {
  const std::string_view type = response.header("content-type");
  return !response.header("x-amz-request-id").empty() ||
         (response.status == 404 &&
          (type.starts_with("application/xml") || type.starts_with("text/xml")));
}

bool describes_object(const Response& response) {
  if (has_s3_headers(response)) return true;
  // A web server gives its pages ETags too, but short ones.
  const std::size_t digits = unquoted(response.header("etag")).size();
  return response.header("content-type").starts_with("text/html") ? digits >= md5_digits
                                                                  : digits > 0;
}

bool is_foreign(const Request& request, const Response& response) {
  // A reply to HEAD has no room for an error document.
  if (!response.is_success()) return response.status == 404 && request.method != "HEAD";
  if (request.result != nullptr) return !has_result(request, response);
  if (request.key.empty()) return false;

  const bool is_bare = trim(response.body).empty();
  if (request.method == "PUT") return !is_bare || response.header("etag").empty();
  if (request.method == "DELETE")
    return !is_bare || (response.status != 204 && !has_s3_headers(response));
  return request.query.empty() && !describes_object(response);
}

bool is_foreign_refusal(const Request& request, const Reply& reply) {
  if (!reply.code.empty() || has_s3_headers(reply)) return false;
  return request.method != "HEAD" || reply.header("content-type").starts_with("text/html");
}

std::string title_of_page(const Response& response) {
  constexpr std::string_view tag = "<title>";
  std::string_view text = response.body;
  if (const std::size_t start = lowercase(text).find(tag); start != std::string::npos) {
    text.remove_prefix(start + tag.size());
  } else if (!response.header("content-type").starts_with("text/plain")) {
    return {};
  }
  text = trim(text);
  return std::string(trim(text.substr(0, text.find_first_of("<\n"))));
}

}  // namespace railyard::s3
