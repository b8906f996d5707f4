#include "front/scr/statement.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace railyard::scr {
namespace {

constexpr std::size_t max_statement_bytes = 64 * kib;

bool is_name_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || letter == '_';
}

std::string_view take(std::string_view& text, std::size_t count) {
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(taken.size());
  return taken;
}

bool skip(std::string_view& text, std::string_view prefix) {
  return text.starts_with(prefix) && !take(text, prefix.size()).empty();
}

/// False if nothing but a comment is left.
bool skip_to_word(std::string_view& text) {
  text = trim(text);
  return !text.empty() && !text.starts_with('#');
}

std::string take_value(std::string_view& text, std::string_view key, std::string_view origin) {
  if (!skip_to_word(text)) return {};
  if (!text.starts_with('"') && !text.starts_with('\'')) {
    return std::string(take(text, text.find_first_of(" \t")));
  }
  const std::string_view quote = take(text, 1);
  const std::string_view value = take(text, text.find(quote));
  if (!skip(text, quote)) {
    fail(ErrorKind::invalid, "{}: the value of {} has no closing quote; add one", origin, key);
  }
  return std::string(value);
}

}  // namespace

std::vector<Term> parse_statement(std::string_view text, std::string_view origin) {
  if (text.size() > max_statement_bytes) {
    fail(ErrorKind::invalid, "{} passes the limit of {} bytes; shorten it", origin,
         max_statement_bytes);
  }
  std::vector<Term> terms;
  while (skip_to_word(text)) {
    const std::string_view key = take(text, text.find_first_of(" \t="));
    const bool is_last = !skip_to_word(text);
    const bool is_name = !key.empty() && std::ranges::all_of(key, [](char letter) {
      return is_name_letter(letter) || letter == '-' || letter == '.';
    });
    if (!is_name || !(is_last || skip(text, "="))) {
      fail(ErrorKind::invalid,
           "{}: expected KEY=VALUE at '{:.60}'; correct it, and quote a value that has spaces",
           origin, key.empty() ? text : key);
    }
    terms.push_back({.key = uppercase(key)});
    if (!is_last) terms.back().value = take_value(text, key, origin);
  }
  return terms;
}

Expansion expand_variables(std::string_view text, const Environment& environment) {
  Expansion result;
  while (!text.empty()) {
    std::string_view rest = text;
    const bool braced = skip(rest, "${");
    const std::string_view name =
        braced || skip(rest, "$")
            ? take(rest, std::ranges::find_if_not(rest, is_name_letter) - rest.begin())
            : "";
    if (name.empty() || (braced && !skip(rest, "}"))) {
      result.text += skip(text, "\\$") ? "$" : take(text, 1);
      continue;
    }
    text = rest;
    if (const auto found = environment.find(name); found != environment.end()) {
      result.text += found->second;
      if (result.text.size() > max_statement_bytes) {
        fail(ErrorKind::invalid, "${} takes a value past the limit of {} bytes; shorten it", name,
             max_statement_bytes);
      }
    } else if (result.missing.empty()) {
      result.missing = name;
    }
  }
  return result;
}

std::string uppercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
  }
  return result;
}

}  // namespace railyard::scr
