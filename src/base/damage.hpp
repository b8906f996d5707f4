#pragma once

#include <string>
#include <string_view>

// Parts of fail_damaged()'s message, for callers that replace its advice with their own.
namespace railyard {

inline constexpr std::string_view damage_phrase = " is damaged";
inline constexpr std::string_view damage_advice = "; use another version or another copy";

/// Shortens a message from fail_damaged() to "SOURCE: CAUSE". Returns any other message unchanged.
inline std::string strip_damage_advice(std::string message) {
  const std::size_t phrase = message.rfind(damage_phrase);
  if (phrase == std::string::npos || !message.ends_with(damage_advice)) return message;
  message.resize(message.size() - damage_advice.size());
  return message.erase(phrase, damage_phrase.size());
}

}  // namespace railyard
