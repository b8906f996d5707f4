#include "store/s3/redirect.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/s3/endpoint_list.hpp"
#include "store/s3/http_url.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t max_region_bytes = 64;

// Empty unless the text has both marks.
std::string_view text_between(std::string_view text, std::string_view before,
                              std::string_view after) {
  const std::size_t start = text.find(before);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + before.size());
  const std::size_t end = text.find(after);
  return end == std::string_view::npos ? "" : text.substr(0, end);
}

// From "bucket.s3.eu-west-1.amazonaws.com", or the older "bucket.s3-eu-west-1.amazonaws.com".
std::string_view region_in_aws_host(std::string_view host) {
  const std::size_t end = host.rfind(".amazonaws.com");
  if (end == std::string_view::npos) return {};
  host = host.substr(0, end);
  std::string_view label = host.substr(host.rfind('.') + 1);
  if (label == "s3" || label == "s3-external-1") return "us-east-1";
  if (label.starts_with("s3-")) label.remove_prefix(3);
  return label;
}

std::string region_in_document(std::string_view body) {
  const ServerError error = parse_error(body).value_or(ServerError{});
  if (!error.region.empty()) return error.region;
  if (error.code == "AuthorizationHeaderMalformed")
    return std::string(text_between(error.message, "expecting '", "'"));
  if (error.code == "IllegalLocationConstraintException")
    return std::string(text_between(error.message, "The ", " location constraint"));
  return std::string(region_in_aws_host(parse_field(body, "Error", "Endpoint").value_or("")));
}

Fields decode_query(std::string query) {
  std::ranges::replace(query, '+', ' ');
  Fields parameters;
  for (const std::string_view pair : split(query, '&')) {
    if (pair.empty()) continue;
    const std::size_t equals = std::min(pair.find('='), pair.size());
    parameters.emplace(percent_decode(pair.substr(0, equals)),
                       percent_decode(pair.substr(std::min(equals + 1, pair.size()))));
  }
  return parameters;
}

// "[BUCKET.]s3[-NAME].amazonaws.com" or "[BUCKET.]s3[-fips][.dualstack].REGION.amazonaws.com".
// Other names in that domain, such as those of EC2 instances, lead to anyone's servers.
bool is_aws_s3(const Peer& peer) {
  std::string_view host = peer.host;
  const auto take_suffix = [&](std::string_view suffix) {
    const bool has_it = host.ends_with(suffix);
    if (has_it) host.remove_suffix(suffix.size());
    return has_it;
  };
  const auto last_label = [&] { return host.substr(host.rfind('.') + 1); };
  if (peer.scheme != "https" ||
      !(take_suffix(".amazonaws.com") || take_suffix(".amazonaws.com.cn")))
    return false;
  if (last_label() == "s3" || last_label().starts_with("s3-")) return true;
  if (std::ranges::count(last_label(), '-') < 2 || !take_suffix(fmt::format(".{}", last_label())))
    return false;
  take_suffix(".dualstack");
  return last_label() == "s3" || last_label() == "s3-fips";
}

// The bucket is named in the path, which may start with an endpoint's own, or else in the host.
bool names_object(std::string_view host, std::string_view path, std::string_view bucket,
                  std::string_view key) {
  return path.ends_with(fmt::format("/{}/{}", bucket, key)) ||
         (key.empty() && path.ends_with(fmt::format("/{}", bucket))) ||
         (host.starts_with(fmt::format("{}.", bucket)) && path == fmt::format("/{}", key));
}

}  // namespace

std::optional<std::string> region_named_by(const Response& response) {
  const int status = response.status;
  if (status / 100 != 3 && status != 400 && status != 403) return std::nullopt;
  std::string region(response.header("x-amz-bucket-region"));
  if (region.empty()) region = region_in_document(response.body);
  const bool well_formed = !region.empty() && region.size() <= max_region_bytes &&
                           encode_path(region) == region &&
                           region.find_first_of("./") == std::string::npos;
  return well_formed ? std::optional(region) : std::nullopt;
}

std::string RequestUrl::text() const {
  return fmt::format("{}://{}{}{}{}", peer.scheme, peer.authority(), path, query.empty() ? "" : "?",
                     query);
}

bool is_redirect(std::string_view method, const Response& response) {
  const int status = response.status;
  // To a write, 303 says that it has been dealt with somehow, and not that it should be repeated.
  const bool repeats = status == 301 || status == 302 || status == 307 || status == 308 ||
                       (status == 303 && is_read(method));
  return repeats && !response.header("location").empty();
}

bool is_same_service(const Peer& to, const Peer& endpoint, std::string_view bucket) {
  if (endpoint.scheme == "https" && to.scheme != "https") return false;
  return to.authority() == endpoint.authority() ||
         to.authority() == fmt::format("{}.{}", bucket, endpoint.authority()) ||
         (is_aws_s3(endpoint) && is_aws_s3(to));
}

RequestUrl follow_redirect(const RequestUrl& from, std::string_view location,
                           std::string_view method, std::string_view bucket, std::string_view key,
                           std::string_view subject) {
  const auto resolved = parse_http_url(std::string(location), from.text());
  if (!resolved) {
    fail(ErrorKind::failed, "cannot {}: {} redirects to what is no HTTP URL; check the endpoint",
         subject, from.peer.url());
  }
  RequestUrl to{.peer = parse_endpoints(resolved->peer.url(), "the server's redirect").front(),
                .path = resolved->path,
                .query = resolved->query};
  if (from.peer.scheme == "https" && to.peer.scheme != "https") {
    fail(ErrorKind::denied, "cannot {}: {} redirects to plain HTTP; check the server's set-up",
         subject, from.peer.url());
  }

  const Fields query = decode_query(to.query);
  const std::string path = percent_decode(to.path);
  to.is_presigned = query.contains("X-Amz-Signature") ||
                    (query.contains("Signature") && query.contains("AWSAccessKeyId") &&
                     query.contains("Expires"));
  if (const auto names = query.find("X-Amz-SignedHeaders"); names != query.end())
    to.signed_headers = lowercase(names->second);
  const bool is_same_request = names_object(to.peer.host, path, bucket, key) &&
                               std::ranges::includes(query, decode_query(from.query));
  if (!is_same_request && !(to.is_presigned && is_read(method))) {
    // The query is not quoted, as it may hold a token.
    fail(ErrorKind::failed,
         "cannot {}: {} redirects to {}{}, which is another key or request; check the endpoint, "
         "and that nothing in front of the store rewrites paths or asks for a login",
         subject, from.peer.url(), to.peer.url(), to.path);
  }
  if (!to.is_presigned) {
    to.path = encode_path(path);
    to.query = encode_query(query);
  }
  return to;
}

}  // namespace railyard::s3
