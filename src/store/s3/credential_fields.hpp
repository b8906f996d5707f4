#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "store/s3/credentials.hpp"

// Checks credentials as their sources write them. No message quotes a field.
namespace railyard::s3 {

struct FoundCredentials {
  std::optional<Credentials> credentials;
  std::string origin;          ///< Where they came from. If there are none, why not, or empty.
  bool is_unanswered = false;  ///< There are none because a service gave no reply.

  explicit operator bool() const { return credentials.has_value(); }
};

/// What one source calls the fields.
struct FieldNames {
  const char* access_key;
  const char* secret_key;
  const char* session_token;
};

/// Returns a field by its name, or an empty string.
using FieldReader = std::function<std::string(const char*)>;

/// Finds none if both keys are missing. Throws if only one is.
FoundCredentials read_keys(const FieldNames& names, const std::string& origin,
                           const FieldReader& read);

/// For what a program or a service has issued: the keys must be there, and "Expiration" may be.
FoundCredentials read_issued(const char* token_name, const std::string& origin,
                             const FieldReader& read);

/// What a credential_process prints.
FoundCredentials parse_process_output(std::string_view json, const std::string& origin);

/// What a container's endpoint or the instance metadata service sends.
FoundCredentials parse_metadata_reply(std::string_view json, const std::string& origin);

}  // namespace railyard::s3
