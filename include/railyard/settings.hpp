#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "railyard/export.hpp"

namespace railyard {

using Environment = std::map<std::string, std::string, std::less<>>;

/// The declaration of one setting, from which its flag and its variable both follow.
struct RAILYARD_API SettingInfo {
  std::string_view name;         ///< "retry-count" is the flag --retry-count.
  std::string_view placeholder;  ///< "N", "SIZE" and so on; empty for a switch.
  std::string_view fallback;     ///< The value when nothing sets it; may be empty.
  std::string_view help;

  /// The setting's environment variable, such as "RAILYARD_RETRY_COUNT".
  [[nodiscard]] std::string variable() const;
};

/// Settings as text. A value given to set() wins over its variable, which wins over the fallback.
/// Values are checked when a Client is made.
class RAILYARD_API Settings {
 public:
  struct Value {
    std::string text;
    std::string origin;  ///< "--memory", "RAILYARD_MEMORY" or "default".
  };

  /// Takes a copy of the process's environment, AWS_* and S3_* variables included.
  Settings();
  explicit Settings(Environment environment);

  static std::span<const SettingInfo> all();

  /// A switch takes "1" or "0". Throws if there is no such setting.
  Settings& set(std::string_view name, std::string value);
  [[nodiscard]] Value get(std::string_view name) const;
  [[nodiscard]] const Environment& environment() const { return environment_; }

 private:
  Environment environment_;
  Environment given_;
};

}  // namespace railyard
