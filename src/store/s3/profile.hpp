#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "railyard/settings.hpp"

namespace railyard::s3 {

/// One section of an AWS configuration or credentials file.
class ProfileSection {
 public:
  /// A file or a section that is not there reads as empty. `titles` are the ways to name it.
  ProfileSection(const std::string& path, std::initializer_list<std::string_view> titles,
                 std::string origin);

  /// A key's value, without quotes or a trailing comment; nothing if it is blank. A key that is
  /// indented below "s3 =" is called "s3.KEY".
  [[nodiscard]] std::optional<std::string> get(std::string_view key) const;
  [[nodiscard]] std::optional<std::string> get_verbatim(std::string_view key) const;

  [[nodiscard]] bool exists() const { return exists_; }
  /// "profile 'lab' in /home/me/.aws/config".
  [[nodiscard]] const std::string& origin() const { return origin_; }

 private:
  std::map<std::string, std::string, std::less<>> values_;
  std::string origin_;
  bool exists_ = false;
};

/// The profile that --profile, RAILYARD_PROFILE or AWS_PROFILE names, or else "default".
struct Profile {
  ProfileSection in_credentials_file;
  ProfileSection in_config_file;

  /// Reads both files anew. Throws if one is malformed, or neither has a profile that was named.
  static Profile load(const Settings& settings);
  /// Likewise, the profile of this name.
  static Profile load(const Settings& settings, const Settings::Value& name);

  /// A key's value from the credentials file, or else from the configuration file.
  [[nodiscard]] std::optional<Settings::Value> get(std::string_view key) const;
};

/// The variable if it is set, and else the first of the keys that the profile has. The origin names
/// whichever it was. An empty `variable` is never set.
std::optional<Settings::Value> variable_or_key(const Settings& settings, std::string_view variable,
                                               const Profile& profile,
                                               std::initializer_list<std::string_view> keys);

/// The profile's endpoint for a service: that of its "services" section, else its own endpoint_url.
std::optional<Settings::Value> profile_endpoint(const Settings& settings,
                                                std::string_view service = "s3");

/// The first of these variables that is set, without the quotes that an env file leaves in.
std::optional<Settings::Value> first_variable(const Settings& settings,
                                              std::initializer_list<std::string_view> variables);

}  // namespace railyard::s3
