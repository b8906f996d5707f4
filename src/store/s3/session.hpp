#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/s3/header_checksum_body.hpp"
#include "store/s3/http.hpp"
#include "store/s3/redirect.hpp"
#include "store/s3/s3_client.hpp"

namespace railyard::s3 {

struct Request {
  std::string_view method;
  std::string_view verb;  ///< "read", "write" and so on, for messages.
  std::string key;        ///< With the store's prefix; empty for the bucket itself.
  Fields query;
  Fields headers;
  Body* body = nullptr;
  Download* download = nullptr;
  RequestOptions
      options;  ///< The direction and the size are filled in from the body or the download.
  /// Set for a request whose 200 reply may still hold an error: the XML root element of a real
  /// result.
  const char* result = nullptr;
  bool expects_bad_digest = false;
  bool expects_internal_error = false;
  /// For a race: a request on an idle connection would be over before the others had connected.
  bool needs_new_connection = false;
};

struct Reply : Response {
  std::string code;  ///< S3's name for the error, if it is one.
  std::string message;
  std::vector<std::string> extra_headers;  ///< Of a refusal: the names that --header had added.
  unsigned sends = 0;  ///< Of a POST. If above 1, the server may have applied it twice.

  [[nodiscard]] bool is_ok() const { return is_success() && code.empty(); }
};

/// Sends the requests of one call to one bucket: signs them, follows the bucket to its region,
/// renews credentials, and decides which replies are retried. Thread-safe.
class Session {
 public:
  Session(S3Client& client, std::string bucket, const Context& context)
      : client_(client), name_(std::move(bucket)), context_(context) {}

  /// A session for the same bucket that ignores stop requests, for cleaning up.
  [[nodiscard]] Session without_stop() const;

  /// Returns the server's final reply, which may be an error.
  Reply send(const Request& request);
  /// As send(), with a body that is in memory.
  Reply send(Request request, std::string_view bytes, Integrity integrity = Integrity::md5);
  /// As send(), but throws unless the reply is a success.
  Reply require(const Request& request);
  [[noreturn]] void fail_with(const Request& request, const Reply& reply);

  [[nodiscard]] std::string url(std::string_view key) const;
  [[nodiscard]] std::string subject(const Request& request) const;
  std::shared_ptr<Bucket> bucket() { return client_.bucket(name_, context_); }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] Instant now() const { return context_.runtime.now(); }
  [[nodiscard]] const Config& config() const { return client_.config(); }
  [[nodiscard]] const ExtraHeaders& extra_headers() const { return client_.headers(); }

 private:
  Reply send_once(const Request& request, const Fields& headers, const Bucket& bucket,
                  const Credentials* credentials, const std::optional<RequestUrl>& redirect);

  S3Client& client_;
  std::string name_;
  const Context& context_;
  std::shared_ptr<const Context> own_context_;  ///< Set by without_stop().
};

}  // namespace railyard::s3
