// How root works on another user's cache: with that user's rights, and with none of its own.
#pragma once

#include <cstdint>
#include <string>

#include "command.hpp"

namespace railyard::cli {

inline constexpr Flag user_flag{"user", "NAME", "As root: work as this user, by name or number"};

/// Takes on the user's ids and groups for good. Returns the settings to go on with, which have
/// that user's home, and none of the caller's credentials.
Settings become_user(const std::string& user, const Settings& settings);

/// The number itself if it has no name.
std::string name_of_user(std::uint32_t id);

}  // namespace railyard::cli
