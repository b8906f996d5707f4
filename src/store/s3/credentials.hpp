#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/config.hpp"
#include "base/error.hpp"
#include "base/runtime.hpp"

namespace railyard::s3 {

struct Credentials {
  std::string access_key;
  std::string secret_key;
  std::string session_token;
  std::optional<std::int64_t> expires_ns;  ///< Since 1970.

  bool operator==(const Credentials&) const = default;
};

/// Whether the text holds the start of the secret. Some servers quote what they refuse.
inline bool quotes_secret(std::string_view text, std::string_view secret) {
  constexpr std::size_t telling_bytes = 16;
  return !secret.empty() && text.find(secret.substr(0, telling_bytes)) != std::string_view::npos;
}

/// Finds credentials when first asked, in the order that credential_chain.hpp gives.
/// Thread-safe. No message that it throws holds a secret.
class CredentialSource {
 public:
  CredentialSource(const Config& config, Runtime& runtime);

  /// Null means anonymous access. Renews credentials shortly before they expire.
  std::shared_ptr<const Credentials> current(const std::stop_token& stop = {});

  /// Call when the server has refused these credentials. Searches again, once for all the threads
  /// that had them refused. Returns whether there are now others to try.
  bool renew(const Credentials& refused, const std::stop_token& stop = {});

  /// Where the credentials came from, for messages: "AWS_ACCESS_KEY_ID", "profile 'lab' in
  /// /home/me/.aws/credentials", "--anonymous", or "none found" and perhaps why.
  std::string origin();

 private:
  /// What the last refresh found.
  struct Held {
    std::shared_ptr<const Credentials> credentials;
    std::string origin;  ///< Empty before the first refresh.
    std::int64_t renew_at_ns = 0;
    std::int64_t usable_until_ns = 0;
    bool is_users = false;  ///< The user named them; they are not the container's or instance's.
  };

  Held snapshot();
  Held find(const std::stop_token& stop);
  /// The caller must hold refresh_mutex_.
  void refresh(const std::stop_token& stop);

  const Settings settings_;
  const bool anonymous_;
  Runtime& runtime_;

  // A refresh may run a program or ask a service, so it has a mutex of its own, which is taken
  // before held_mutex_.
  std::mutex refresh_mutex_;
  std::optional<Error> failure_;
  Instant failure_stands_until_;
  Instant refusal_stands_until_ = Instant::min();

  std::mutex held_mutex_;
  Held held_;
};

/// From AWS_REGION, AWS_DEFAULT_REGION or the profile; else us-east-1.
Settings::Value configured_region(const Settings& settings);

/// From AWS_CA_BUNDLE or the profile; empty for the system's certificates.
Settings::Value configured_ca_bundle(const Settings& settings);

}  // namespace railyard::s3
