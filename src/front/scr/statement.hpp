#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/settings.hpp"

// The syntax that .scrconf and SCR_Config share. An `origin` says, in messages, where text is from.
namespace railyard::scr {

struct Term {
  std::string key;                   ///< In capitals.
  std::optional<std::string> value;  ///< None in a question; empty to unset.
};

/// "SCR_FLUSH=1", "CKPT=0 TYPE=XOR" or the question "CKPT=0 TYPE". Spaces may surround '=', quotes
/// may surround a value, and a word that starts with '#' begins a comment.
std::vector<Term> parse_statement(std::string_view text, std::string_view origin);

struct Expansion {
  std::string text;
  std::string missing;  ///< The first variable that was not set, and so stood for nothing.
};

/// Replaces $NAME and ${NAME}. "\$" is a dollar sign.
Expansion expand_variables(std::string_view text, const Environment& environment);

std::string uppercase(std::string_view text);

}  // namespace railyard::scr
