#pragma once

#include <string>
#include <string_view>

// The wording of fail_damaged, for callers that know better what can be done.
namespace railyard {

inline constexpr std::string_view damage_verdict = " is damaged";
inline constexpr std::string_view damage_advice = "; use another version or another copy";

/// Such a message with neither of those, as "SOURCE: CAUSE". Any other stays as it is.
inline std::string finding_in(std::string message) {
  const std::size_t verdict = message.rfind(damage_verdict);
  if (verdict == std::string::npos || !message.ends_with(damage_advice)) return message;
  message.resize(message.size() - damage_advice.size());
  return message.erase(verdict, damage_verdict.size());
}

}  // namespace railyard
