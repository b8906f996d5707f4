#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/runtime.hpp"
#include "net/path_set.hpp"
#include "store/s3/signature.hpp"

// HTTP for the services that hand out credentials: STS, a container's endpoint and EC2's instance
// metadata service. Their requests are few and small, so they take the kernel's route, not rails.
namespace railyard::s3 {

/// What one search for credentials works with.
struct CredentialContext {
  const Settings& settings;
  Runtime& runtime;
  std::stop_token stop;
};

struct ServiceUrl {
  Peer peer;
  std::string path = "/";  ///< Percent-encoded.
  std::string query;       ///< May hold a secret.

  /// Throws unless it is an HTTP or HTTPS URL with no user. The message does not quote it.
  static ServiceUrl parse(const Settings::Value& url);
};

struct ServiceReply {
  long status = 0;  ///< 0 if no whole reply came.
  std::string body;
  std::string cause;  ///< For messages: "HTTP 503", or why no reply came.

  /// Whether the same request may succeed later.
  [[nodiscard]] bool is_transient() const {
    return status == 0 || status == 408 || status == 429 || status >= 500;
  }
};

struct ServiceRequest {
  std::string method = "GET";
  ServiceUrl url;
  Fields headers;  ///< The values must be printable.
  std::string body;
  bool may_use_proxy = false;
  Duration timeout = 10s;  ///< For each attempt.
  std::uint64_t attempts = 3;
  std::function<bool(const ServiceReply&)> should_retry = &ServiceReply::is_transient;
};

/// Returns the last attempt's reply. Follows no redirect. Throws if the server's certificate cannot
/// be verified, or if a stop is requested.
ServiceReply ask_service(const ServiceRequest& request, const CredentialContext& context);

/// Throws ErrorKind::unavailable if the reply is transient, and otherwise ErrorKind::denied with
/// the advice.
[[noreturn]] void fail_service(std::string_view service, const ServiceReply& reply,
                               std::string_view advice);

/// The one line of a token's file. Read it for each request: its owner replaces it now and then.
std::string read_token_file(const Settings::Value& path);

}  // namespace railyard::s3
