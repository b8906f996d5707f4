#include "time_syntax.hpp"

#include <algorithm>
#include <ctime>
#include <initializer_list>
#include <string>

#include "base/text.hpp"
#include "base/value_syntax.hpp"

namespace railyard::cli {
namespace {

namespace chrono = std::chrono;

constexpr chrono::sys_days latest_day = chrono::year(2200) / 1 / 1;
constexpr std::string_view digits = "0123456789";

std::optional<Timestamp> from_epoch(std::int64_t seconds) {
  const chrono::sys_seconds time{chrono::seconds(seconds)};
  if (seconds < 0 || time > latest_day) return std::nullopt;
  return time;
}

std::optional<Timestamp> from_local(std::tm fields) {
  fields.tm_isdst = -1;
  return from_epoch(std::mktime(&fields));
}

// Parses the start of `text` with the first format that matches, and advances `text` past it.
bool take(const char*& text, std::initializer_list<const char*> formats, std::tm& fields) {
  return std::ranges::any_of(formats, [&](const char* format) {
    std::tm read = fields;
    const char* rest = ::strptime(text, format, &read);
    if (rest == nullptr) return false;
    text = rest;
    fields = read;
    return true;
  });
}

std::optional<Timestamp> parse_time_of_day(const char* text, Timestamp now) {
  const std::time_t seconds = chrono::system_clock::to_time_t(now);
  std::tm fields{};
  ::localtime_r(&seconds, &fields);
  fields.tm_sec = 0;
  if (!take(text, {"%H:%M:%S", "%H:%M"}, fields) || *text != '\0') return std::nullopt;
  if (from_local(fields) <= now) ++fields.tm_mday;
  return from_local(fields);
}

std::optional<Timestamp> parse_date(const char* text) {
  std::tm fields{};
  if (!take(text, {"%Y-%m-%d", "%Y%m%d"}, fields)) return std::nullopt;
  const auto date = chrono::year(fields.tm_year + 1900) / (fields.tm_mon + 1) / fields.tm_mday;
  if (!date.ok()) return std::nullopt;
  if (*text == '\0') return from_local(fields);

  if (*text != 't' && *text != ' ') return std::nullopt;
  if (!take(++text, {"%H:%M:%S"}, fields)) {
    if (!take(text, {"%H:%M", "%H%M%S", "%H%M"}, fields)) return std::nullopt;
  } else if (*text == '.' || *text == ',') {
    for (++text; digits.find(*text) != std::string_view::npos;) ++text;
  }
  const std::string_view zone = trim(text);
  if (zone.empty()) return from_local(fields);

  const bool is_utc = zone == "z" || zone == "utc" || zone == "gmt";
  if (!is_utc && (!take(text, {" %z"}, fields) || *text != '\0')) return std::nullopt;
  const long offset = fields.tm_gmtoff;
  return from_epoch(::timegm(&fields) - offset);
}

}  // namespace

std::optional<Timestamp> parse_time(std::string_view text, Timestamp now) {
  const std::string word = lowercase(trim(text));
  if (word == "now") return now;
  if (word.starts_with('+')) {
    const auto span = parse_duration(word.substr(1));
    return span ? std::optional(now + *span) : std::nullopt;
  }
  if (word.starts_with('@')) {
    const auto seconds = parse_unsigned(split(std::string_view(word).substr(1), '.').front());
    return seconds ? from_epoch(static_cast<std::int64_t>(*seconds)) : std::nullopt;
  }
  if (word.find(':') <= 2) return parse_time_of_day(word.c_str(), now);
  // A bare Unix time, or 01-02-03, must not be parsed as a date.
  const std::size_t leading = std::min(word.find_first_not_of(digits), word.size());
  return leading == 4 || leading == 8 ? parse_date(word.c_str()) : std::nullopt;
}

}  // namespace railyard::cli
