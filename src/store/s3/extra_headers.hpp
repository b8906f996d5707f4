#pragma once

#include <string>
#include <string_view>

#include "railyard/settings.hpp"
#include "store/s3/signature.hpp"

namespace railyard::s3 {

inline constexpr std::string_view customer_key_header = "x-amz-server-side-encryption-customer-key";

/// The headers of the setting "header". S3 refuses many of them on the wrong request, so each that
/// is known goes only where S3 takes it. One that is not known goes on every request.
class ExtraHeaders {
 public:
  /// Takes one "NAME: VALUE" from each line. Throws ErrorKind::invalid, quoting no value, if a line
  /// is malformed or would change what a request does.
  explicit ExtraHeaders(const Settings::Value& setting);

  /// Those for one request. `key` is empty for the bucket itself.
  [[nodiscard]] Fields for_request(std::string_view method, std::string_view key,
                                   const Fields& query) const;

  /// Those that a file's object gets, for a scratch object that stands in for one. An object lock
  /// is left out, since it would keep the scratch object from being removed.
  [[nodiscard]] Fields for_scratch_file() const;

  [[nodiscard]] bool has(std::string_view name) const { return headers_.contains(name); }
  /// Whether the text holds a value that must not be printed.
  [[nodiscard]] bool is_secret_in(std::string_view text) const;
  /// All of them on one line, with secret values left out.
  [[nodiscard]] std::string describe() const;

 private:
  void add(std::string_view line, std::string_view origin);
  void complete_customer_key(std::string_view origin);

  Fields headers_;
};

/// Whether the object holds bytes of a user's file, and is not one of Railyard's own records.
bool holds_user_data(std::string_view key);

/// Whether S3 or HTTP gives the header a meaning. Any other may be a token for a proxy.
bool is_known_header(std::string_view name);

/// Whether the header's value must be neither printed nor sent to another service.
bool is_secret_header(std::string_view name);

/// Removes the headers of SSE-C. Returns whether there were any.
bool remove_customer_key(Fields& headers);

}  // namespace railyard::s3
