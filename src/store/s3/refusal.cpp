#include "store/s3/refusal.hpp"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/s3/foreign_reply.hpp"

namespace railyard::s3 {
namespace {

constexpr Duration max_clock_difference = std::chrono::minutes(5);
constexpr std::size_t max_quoted_code = 64;

bool is_among(std::string_view code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

bool is_out_of_space(int status, std::string_view code) {
  return status == 507 ||
         is_among(code, {"QuotaExceeded", "XMinioStorageFull", "XMinioAdminBucketQuotaExceeded"});
}

// All that the AWS SDKs take for throttling, and S3's replies to writes that race.
bool asks_to_wait(std::string_view code) {
  return code.starts_with("SlowDown") || code.find("Throttl") != std::string_view::npos ||
         is_among(code, {"BandwidthLimitExceeded", "ConditionalRequestConflict",
                         "LimitExceededException", "OperationAborted", "PriorRequestNotComplete",
                         "ProvisionedThroughputExceededException", "RequestLimitExceeded",
                         "TooManyRequests", "TooManyRequestsException",
                         "TransactionInProgressException"});
}

bool is_about_time(std::string_view code) {
  return is_among(code, {"RequestTimeTooSkewed", "RequestExpired", "RequestInTheFuture"});
}

bool mentions(const Reply& reply, std::string_view words) {
  return lowercase(reply.message).find(words) != std::string::npos;
}

// "s3://gateway:9000/bucket" has the form of a tenant's bucket.
bool looks_like_server(std::string_view bucket) {
  const std::size_t colon = bucket.rfind(':');
  return colon != std::string_view::npos && parse_unsigned(bucket.substr(colon + 1));
}

// Replies that mean the same from a store and from a proxy.
std::optional<Advice> advice_on_status(const Request& request, const Reply& reply) {
  if (reply.status == 407) return Advice{ErrorKind::denied, std::string(proxy_login_advice)};
  if (reply.status == 511) return Advice{ErrorKind::denied, "log in to this network first"};
  if (reply.status == 413 || reply.code == "EntityTooLarge") {
    return Advice{ErrorKind::failed,
                  "the store or a proxy limits the size of a request; have the limit raised "
                  "(client_max_body_size in nginx), then run the same command again"};
  }
  if (reply.status == 414 || reply.status == 431 || reply.code == "RequestHeaderSectionTooLarge") {
    return Advice{ErrorKind::failed,
                  "the store or a proxy limits the length of a request's URL and headers; have "
                  "the limit raised, or shorten the key and --header"};
  }
  if (reply.status == 303 && !is_read(request.method)) {
    return Advice{ErrorKind::failed,
                  "that does not say whether anything was changed; check the endpoint"};
  }
  if (reply.status / 100 != 3) return std::nullopt;
  const std::string host = parse_field(reply.body, "Error", "Endpoint").value_or("");
  return Advice{ErrorKind::failed,
                host.empty()
                    ? "the redirects lead to no store; check the endpoint and the region"
                    : fmt::format("the bucket is served by {}; give its region's endpoint", host)};
}

std::optional<Advice> advice_on_names(const Request& request, const Reply& reply,
                                      const Sender& sender) {
  if (is_among(reply.code, {"NoSuchBucket", "InvalidBucketName"}) &&
      looks_like_server(sender.bucket)) {
    return Advice{ErrorKind::invalid,
                  "write s3://BUCKET/KEY, and give the server with --endpoints"};
  }
  if (reply.code == "NoSuchKey" && request.key.empty() && !sender.endpoint.path.empty()) {
    return Advice{ErrorKind::invalid,
                  "the server takes the endpoint's path for a bucket; leave the path out"};
  }
  if (reply.code == "NoSuchBucket") {
    return Advice{ErrorKind::not_found,
                  fmt::format("create the bucket '{}', or check its name{}", sender.bucket,
                              sender.endpoint.path.empty() ? "" : " and the endpoint's path")};
  }
  if (is_among(reply.code, {"XMinioObjectExistsAsDirectory", "XMinioParentIsObject",
                            "ExistingObjectIsDirectory", "ExistingObjectIsFile"})) {
    return Advice{ErrorKind::conflict, "this store cannot hold a file and a folder of one name"};
  }
  if (is_among(reply.code, {"InvalidBucketName", "KeyTooLongError", "InvalidObjectName",
                            "XMinioInvalidObjectName", "XMinioInvalidResourceName"})) {
    return Advice{ErrorKind::invalid, "use another name"};
  }
  return std::nullopt;
}

std::optional<Advice> advice_on_headers(const Request& request, const Reply& reply) {
  if (reply.code.starts_with("KMS.") || mentions(reply, "kms:")) {
    return Advice{ErrorKind::denied,
                  "check that the KMS key is enabled, and that the credentials have "
                  "kms:GenerateDataKey and kms:Decrypt on it"};
  }
  if (reply.status != 400 && reply.status != 501) return std::nullopt;
  const bool reads_object = is_read(request.method) && !request.key.empty();
  // Ceph gives no reason when an object's key is missing.
  const bool lacks_key =
      mentions(reply, "encrypt") || (reply.code == "InvalidArgument" && reply.message.empty());
  if (reads_object && lacks_key) {
    return Advice{ErrorKind::denied,
                  fmt::format("if it is encrypted with a customer's key, give that key with "
                              "--header '{}: KEY', over https",
                              customer_key_header)};
  }
  if (reply.extra_headers.empty() ||
      !is_among(reply.code, {"InvalidArgument", "InvalidRequest", "InvalidTag",
                             "InvalidStorageClass", "NotImplemented",
                             "InvalidEncryptionAlgorithmError", "AccessControlListNotSupported"})) {
    return std::nullopt;
  }
  return Advice{ErrorKind::invalid, fmt::format("check that the store takes what --header adds: {}",
                                                join(reply.extra_headers, ", "))};
}

// AccessDenied does not say which condition of a policy was not met.
std::string other_causes_of_denial(const Request& request, const ExtraHeaders& headers) {
  std::string causes;
  const bool has_key = headers.has(customer_key_header);
  const bool writes = request.verb.starts_with("write");
  if (has_key && !writes) causes += "; check the customer's key in --header too";
  if (!has_key && writes && !headers.has("x-amz-server-side-encryption")) {
    causes +=
        "; a bucket that demands encryption needs --header 'x-amz-server-side-encryption: "
        "AES256' or 'aws:kms'";
  }
  if (!headers.has("x-amz-request-payer"))
    causes += "; a requester-pays bucket needs --header 'x-amz-request-payer: requester'";
  return causes;
}

std::string advice_on_denial(const Request& request, const Reply& reply, const Sender& sender) {
  if (!sender.is_signed) {
    return fmt::format(
        "no credentials were sent ({}); set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a "
        "profile",
        sender.credentials_origin);
  }
  const std::string check = "check the credentials from " + sender.credentials_origin;
  if (reply.code == "SignatureDoesNotMatch")
    return check + ", and that no proxy changes a request's host, path or headers";
  return check + ", and what they allow" +
         (reply.code == "AccessDenied" ? other_causes_of_denial(request, sender.headers) : "");
}

}  // namespace

// An object's own bytes may look like an error document, so only some successes are searched.
ServerError error_in(const Request& request, const Response& response) {
  if (response.is_success() && request.result == nullptr) return {};
  ServerError error = parse_error(response.body).value_or(ServerError{});
  if (error.code.empty()) error.code = response.header("x-minio-error-code");
  if (error.code.empty() && !response.is_success()) error.message = title_of_page(response);
  return error;
}

RetryDecision classify(const Request& request, const Response& response) {
  const int status = response.status;
  const std::string code = error_in(request, response).code;
  if (code.empty() && is_foreign(request, response))
    return {Outcome::failed, fmt::format("a reply that is not what S3 sends (HTTP {})", status)};
  if (response.is_success() && code.empty()) return {};

  if (status == 500 && request.expects_internal_error) return {};
  std::string cause =
      printable(trim(fmt::format("HTTP {} {}", status, code.substr(0, max_quoted_code))));
  // Some stores take one write a second to a key, which heartbeats exceed under any load.
  if (status == 429 && request.method == "PUT" && !holds_user_data(request.key))
    return {Outcome::key_busy, std::move(cause)};
  // A reply to HEAD has no body to say which kind of 503 it is.
  if (status == 429 || status == 509 || asks_to_wait(code) ||
      (status == 503 && request.method == "HEAD")) {
    return {Outcome::busy, std::move(cause)};
  }
  const bool corrupted_in_transit =
      is_among(code, {"BadDigest", "XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch"}) &&
      !request.expects_bad_digest;
  const bool server_fault =
      status >= 500 && status != 501 && status != 511 && !is_out_of_space(status, code);
  if (server_fault || corrupted_in_transit || status == 408 ||
      is_among(code, {"RequestTimeout", "RequestTimeoutException", "InternalError",
                      "ServiceUnavailable", "IncompleteBody"})) {
    return {Outcome::failed, std::move(cause)};
  }
  return {};
}

bool may_be_stale_credentials(const Request& request, const Reply& reply) {
  if (request.method == "HEAD") return reply.status == 400 || reply.status == 403;
  return is_among(reply.code, {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired",
                               "InvalidToken", "InvalidTokenId", "InvalidAccessKeyId"});
}

bool may_have_come_late(const Reply& reply, std::int64_t now_ns) {
  if (!is_about_time(reply.code)) return false;
  const auto date_ns = parse_http_date(reply.header("date"));
  return !date_ns || std::chrono::abs(Duration(*date_ns - now_ns)) < max_clock_difference;
}

Advice advice_on(const Request& request, const Reply& reply, const Sender& sender) {
  if (is_out_of_space(reply.status, reply.code))
    return {ErrorKind::no_space, "free some space and run the same command again"};
  if (is_about_time(reply.code)) return {ErrorKind::denied, "set this machine's clock"};
  if (reply.code == "InvalidObjectState") {
    return {ErrorKind::denied,
            "it is archived; have the store restore it first, as 'aws s3api restore-object' does"};
  }
  if (auto advice = advice_on_status(request, reply)) return *advice;
  if (auto advice = advice_on_names(request, reply, sender)) return *advice;
  if (auto advice = advice_on_headers(request, reply)) return *advice;

  const bool is_denied = reply.status == 401 || reply.status == 403;
  if (is_foreign_refusal(request, reply)) {
    return {is_denied ? ErrorKind::denied : ErrorKind::failed,
            "that is not a reply of S3; check the endpoint, the proxy variables and what is in "
            "front of the store"};
  }
  if (is_denied || may_be_stale_credentials(request, reply))
    return {ErrorKind::denied, advice_on_denial(request, reply, sender)};
  if (reply.status == 404) return {ErrorKind::not_found, "check the name"};
  if (reply.status == 405 || reply.status == 501) {
    return {ErrorKind::unsupported,
            "the store lacks this kind of request, which Railyard needs; upgrade the server or use "
            "another store"};
  }
  return {ErrorKind::failed, "check the endpoint and the region"};
}

void refuse_unusable_bucket(const std::string& name) {
  if (name.ends_with("--x-s3") || name.ends_with("--xa-s3")) {
    fail(ErrorKind::unsupported,
         "s3://{} is a directory bucket of S3 Express, which needs its own hosts and signatures; "
         "use a general purpose bucket",
         name);
  }
  if (name.starts_with("arn:aws")) {
    fail(ErrorKind::unsupported,
         "s3://{} is an ARN, which needs its own hosts and signatures; name the bucket, or an "
         "access point's alias",
         name);
  }
}

}  // namespace railyard::s3
