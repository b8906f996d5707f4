#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/config.hpp"
#include "base/runtime.hpp"

namespace railyard::s3 {

struct Credentials {
  std::string access_key;
  std::string secret_key;
  std::string session_token;
  std::optional<std::int64_t> expires_ns;  ///< Since 1970.

  bool operator==(const Credentials&) const = default;
};

/// Finds credentials in the environment, a profile or its credential_process, when first asked.
/// Thread-safe. No message that it throws holds a secret.
class CredentialSource {
 public:
  CredentialSource(const Config& config, Runtime& runtime);
  ~CredentialSource();

  /// Null means anonymous access. Renews credentials shortly before they expire.
  std::shared_ptr<const Credentials> current();

  /// Call when the server has refused these credentials. Searches again, once for all the threads
  /// that had them refused. Returns whether there are now others to try.
  bool renew(const Credentials& refused);

  /// Where the credentials came from, for messages: "AWS_ACCESS_KEY_ID", "profile 'lab' in
  /// /home/me/.aws/credentials", "--anonymous" or "none found".
  std::string origin();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// From AWS_REGION, AWS_DEFAULT_REGION or the profile; else us-east-1.
Settings::Value configured_region(const Settings& settings);

/// From AWS_CA_BUNDLE or the profile; empty for the system's certificates.
Settings::Value configured_ca_bundle(const Settings& settings);

}  // namespace railyard::s3
