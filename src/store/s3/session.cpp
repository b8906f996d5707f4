#include "store/s3/session.hpp"

#include <algorithm>
#include <initializer_list>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/memory_payload.hpp"
#include "store/s3/foreign_reply.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {
namespace {

constexpr int max_resends = 5;
constexpr int max_resends_of_denied_write = 3;
constexpr Duration pause_after_denied_write = 20ms;
constexpr Duration max_clock_difference = std::chrono::minutes(5);
constexpr std::size_t max_quoted_message = 200;

bool is_among(std::string_view code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

// An object's own bytes may look like an error document, so only some successes are searched.
ServerError error_in(const Request& request, const Response& response) {
  if (response.is_success() && request.result == nullptr) return {};
  ServerError error = parse_error(response.body).value_or(ServerError{});
  if (error.code.empty()) error.code = response.header("x-minio-error-code");
  return error;
}

bool is_out_of_space(int status, std::string_view code) {
  return status == 507 || is_among(code, {"QuotaExceeded", "XMinioStorageFull", "EntityTooLarge",
                                          "XMinioAdminBucketQuotaExceeded"});
}

RetryDecision classify(const Request& request, const Response& response) {
  const int status = response.status;
  const std::string code = error_in(request, response).code;
  if (code.empty() && is_foreign(request, response))
    return {Outcome::failed, fmt::format("a reply that is not what S3 sends (HTTP {})", status)};
  if (response.is_success() && code.empty()) return {};

  if (status == 500 && request.expects_internal_error) return {};
  std::string cause = printable(trim(fmt::format("HTTP {} {}", status, code.substr(0, 64))));
  // A reply to HEAD has no body to say which kind of 503 it is.
  if (status == 429 || code.starts_with("SlowDown") ||
      (status == 503 && request.method == "HEAD") ||
      is_among(code, {"ConditionalRequestConflict", "OperationAborted", "RequestLimitExceeded",
                      "Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled",
                      "RequestThrottledException", "TooManyRequestsException",
                      "BandwidthLimitExceeded", "PriorRequestNotComplete"})) {
    return {Outcome::busy, std::move(cause)};
  }
  const bool corrupted_in_transit =
      is_among(code, {"BadDigest", "XAmzContentChecksumMismatch"}) && !request.expects_bad_digest;
  const bool server_fault = status >= 500 && status != 501 && !is_out_of_space(status, code);
  if (server_fault || corrupted_in_transit || status == 408 ||
      is_among(code, {"RequestTimeout", "RequestTimeoutException", "InternalError",
                      "ServiceUnavailable", "IncompleteBody"})) {
    return {Outcome::failed, std::move(cause)};
  }
  return {};
}

std::optional<std::string> region_named_by(const Response& response) {
  const int status = response.status;
  if (status != 301 && status != 307 && status != 400 && status != 403) return std::nullopt;
  std::string region(response.header("x-amz-bucket-region"));
  if (region.empty()) region = parse_error(response.body).value_or(ServerError{}).region;
  const bool well_formed = !region.empty() && region.size() <= 64 &&
                           encode_path(region) == region &&
                           region.find_first_of("./") == std::string::npos;
  return well_formed ? std::optional(region) : std::nullopt;
}

bool may_be_stale_credentials(const Request& request, const Reply& reply) {
  if (request.method == "HEAD") return reply.status == 400 || reply.status == 403;
  return is_among(reply.code, {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired",
                               "InvalidToken", "InvalidTokenId", "InvalidAccessKeyId"});
}

// A server that keeps objects in folders, as MinIO does, removes a folder with its last object. A
// write that is making its own folders below that one at the same moment gets AccessDenied.
bool may_have_raced_a_removal(const Request& request, const Reply& reply) {
  return reply.code == "AccessDenied" && (request.method == "PUT" || request.method == "POST");
}

// A request that was long on its way is refused as if the clocks differed. The reply's date tells.
bool has_only_come_late(const Reply& reply, std::int64_t now_ns) {
  if (reply.code != "RequestTimeTooSkewed") return false;
  const auto date_ns = parse_http_date(reply.header("date"));
  return date_ns && std::chrono::abs(Duration(*date_ns - now_ns)) < max_clock_difference;
}

}  // namespace

Session Session::without_stop() const {
  const auto context = std::make_shared<Context>(context_);
  context->stop = {};
  Session session(client_, name_, *context);
  session.own_context_ = context;
  return session;
}

std::string Session::url(std::string_view key) const {
  return key.empty() ? "s3://" + name_ : fmt::format("s3://{}/{}", name_, key);
}

std::string Session::subject(const Request& request) const {
  const auto prefix = request.query.find("prefix");
  return fmt::format("{} {}", request.verb,
                     url(prefix == request.query.end() ? request.key : prefix->second));
}

Reply Session::send(const Request& request) {
  std::shared_ptr<Bucket> where = bucket();
  std::optional<Redirect> redirect;
  for (int resends = 0;; ++resends) {
    const auto credentials = client_.credentials().current();
    Reply reply = send_once(request, *where, credentials.get(), redirect);
    if (reply.is_ok() || resends == max_resends) return reply;

    if (const auto region = region_named_by(reply); region && *region != where->region) {
      where = client_.bucket(name_, context_, region);
    } else if (reply.status == 307 && !reply.header("location").empty()) {
      redirect = parse_redirect(request, *where, reply);
    } else if (resends < max_resends_of_denied_write && may_have_raced_a_removal(request, reply)) {
      context_.runtime.sleep(context_.runtime.jitter(pause_after_denied_write), context_.stop);
    } else if (has_only_come_late(reply, context_.runtime.wall_time_ns())) {
      continue;
    } else if (!credentials || !may_be_stale_credentials(request, reply) ||
               !client_.credentials().renew(*credentials)) {
      return reply;
    }
  }
}

Reply Session::send(Request request, std::string_view bytes, Integrity integrity) {
  MemoryPayload payload(bytes);
  HeaderChecksumBody body(payload, integrity, context_);
  request.body = &body;
  return send(request);
}

Reply Session::send_once(const Request& request, const Bucket& bucket,
                         const Credentials* credentials, const std::optional<Redirect>& redirect) {
  std::string path = bucket.named_in_host ? "" : "/" + name_;
  if (!request.key.empty() || path.empty()) path += "/" + request.key;
  path = redirect ? redirect->path : encode_path(path);
  const std::string query = redirect ? redirect->query : encode_query(request.query);

  HttpCall call{.method = request.method,
                .subject = subject(request),
                .options = request.options,
                .body = request.body,
                .download = request.download};
  if (call.options.endpoints.size() != bucket.transport->path_set().endpoints.size()) {
    call.options.endpoints.clear();
  }
  if (request.body != nullptr) {
    call.options.direction = Direction::up;
    call.options.bytes = request.body->size();
  } else if (request.download != nullptr) {
    if (!request.download->adopt) call.options.bytes = request.download->size();
    call.options.resumes = true;
    request.download->filled_bytes = 0;
  }
  call.classify = [&](const Response& response) { return classify(request, response); };
  unsigned sends = 0;
  call.sends = &sends;
  call.address = [&](const Peer& own) {
    const Peer& peer = redirect ? redirect->peer : own;
    HttpCall::Target target{peer.url() + path + (query.empty() ? "" : "?") + query,
                            request.headers};
    target.headers["host"] = peer.authority();
    if (request.body != nullptr) request.body->add_headers(target.headers);
    if (credentials != nullptr) {
      sign({request.method, path, query, bucket.region, context_.runtime.wall_time_ns()},
           *credentials, target.headers);
    }
    return target;
  };

  Reply reply{bucket.transport->perform(call, context_)};
  reply.sends = sends;
  ServerError error = error_in(request, reply);
  reply.code = std::move(error.code);
  reply.message = error.message.substr(0, max_quoted_message);
  // Some servers quote the token that they refuse.
  if (credentials != nullptr && !credentials->session_token.empty() &&
      error.message.find(credentials->session_token.substr(0, 16)) != std::string::npos) {
    reply.message.clear();
  }
  return reply;
}

Session::Redirect Session::parse_redirect(const Request& request, const Bucket& bucket,
                                          const Reply& reply) const {
  const Peer& from = bucket.transport->path_set().endpoints[reply.endpoint].peer;
  std::string_view rest = reply.header("location");
  Redirect redirect{from};
  if (!rest.starts_with('/')) {
    const std::size_t path = std::min(rest.find('/', rest.find("//") + 2), rest.size());
    redirect.peer = parse_endpoints(rest.substr(0, path), "the server's redirect").front();
    rest.remove_prefix(path);
  }
  if (from.scheme == "https" && redirect.peer.scheme != "https") {
    fail(ErrorKind::denied, "cannot {}: {} redirects to plain HTTP; check the server's set-up",
         subject(request), from.url());
  }
  const std::size_t question = std::min(rest.find('?'), rest.size());
  redirect.path = rest.substr(0, question);
  if (question < rest.size()) {
    const auto pieces = split(rest.substr(question + 1), '&');
    std::vector<std::string> parameters(pieces.begin(), pieces.end());
    std::ranges::sort(parameters);
    redirect.query = join(parameters, "&");
  }
  return redirect;
}

Reply Session::require(const Request& request) {
  Reply reply = send(request);
  if (!reply.is_ok()) fail_with(request, reply);
  return reply;
}

void Session::fail_with(const Request& request, const Reply& reply) {
  const std::string endpoint = bucket()->transport->path_set().endpoints.at(reply.endpoint).name;
  std::string cause = reply.code.empty() ? fmt::format("HTTP {}", reply.status) : reply.code;
  if (!reply.message.empty()) cause += fmt::format(" ({})", reply.message);
  const auto refuse = [&](ErrorKind kind, const std::string& advice) {
    fail(kind, "cannot {}: {} says {}; {}", subject(request), endpoint, cause, advice);
  };

  if (reply.code == "NoSuchBucket") {
    refuse(ErrorKind::not_found, fmt::format("create the bucket '{}', or check its name", name_));
  } else if (is_out_of_space(reply.status, reply.code)) {
    refuse(ErrorKind::no_space, "free some space and run the same command again");
  } else if (reply.code == "RequestTimeTooSkewed") {
    refuse(ErrorKind::denied, "set this machine's clock");
  } else if (reply.code == "InvalidObjectState") {
    refuse(ErrorKind::denied, "it is archived; have the store restore it first");
  } else if (reply.status == 401 || reply.status == 403 ||
             may_be_stale_credentials(request, reply)) {
    refuse(ErrorKind::denied,
           client_.credentials().current()
               ? fmt::format("check the credentials from {}, and what they allow",
                             client_.credentials().origin())
               : "no credentials were sent; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                 "name a profile");
  } else if (reply.status == 404) {
    refuse(ErrorKind::not_found, "check the name");
  } else if (is_among(reply.code, {"XMinioObjectExistsAsDirectory", "XMinioParentIsObject",
                                   "ExistingObjectIsDirectory", "ExistingObjectIsFile"})) {
    refuse(ErrorKind::conflict, "this store cannot hold a file and a folder of one name");
  } else if (is_among(reply.code, {"InvalidBucketName", "KeyTooLongError", "InvalidObjectName",
                                   "XMinioInvalidObjectName"})) {
    refuse(ErrorKind::invalid, "use another name");
  }
  fail(ErrorKind::failed, "cannot {}: {} says {}; check the endpoint and the region",
       subject(request), endpoint, cause);
}

}  // namespace railyard::s3
