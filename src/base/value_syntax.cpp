#include "base/value_syntax.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <string>

#include "base/text.hpp"

namespace railyard {
namespace {

constexpr Duration max_duration = std::chrono::years(50);

struct Quantity {
  std::string_view number;
  std::string unit;
};

Quantity split_unit(std::string_view text) {
  text = trim(text);
  const std::size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
  return {text.substr(0, end), lowercase(trim(text.substr(end)))};
}

// In integers, so that "0.3" of a unit is exact. Rounds down.
std::optional<std::uint64_t> multiply(std::string_view decimal, std::uint64_t unit) {
  const std::size_t point = std::min(decimal.find('.'), decimal.size());
  const std::string_view fraction = decimal.substr(std::min(point + 1, decimal.size()));
  const auto whole = point == 0 && !fraction.empty() ? 0 : parse_unsigned(decimal.substr(0, point));
  if (!whole || fraction.find('.') != std::string_view::npos) return std::nullopt;

  std::uint64_t part = 0;
  for (auto digit = fraction.rbegin(); digit != fraction.rend(); ++digit) {
    part = (part + (*digit - '0') * unit) / 10;
  }
  if (*whole > (std::numeric_limits<std::uint64_t>::max() - part) / unit) return std::nullopt;
  return *whole * unit + part;
}

std::optional<std::uint64_t> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 1;
  const std::size_t prefix = std::string_view("kmgtp").find(unit.front());
  const std::string_view suffix = unit.substr(1);
  const bool binary = suffix.empty() || suffix == "i" || suffix == "ib";
  if (prefix == std::string_view::npos || (!binary && suffix != "b")) return std::nullopt;

  std::uint64_t bytes = 1;
  for (std::size_t power = 0; power <= prefix; ++power) bytes *= binary ? kib : 1000;
  return bytes;
}

std::optional<Duration> time_in(std::string_view unit) {
  if (unit == "ms") return 1ms;
  if (unit.empty() || unit == "s") return 1s;
  if (unit == "m" || unit == "min") return 60s;
  if (unit == "h") return 3600s;
  if (unit == "d") return 24 * 3600s;
  return std::nullopt;
}

// Parses "H:M:S". Two fields are refused: they could be hours and minutes or, as in Slurm, minutes
// and seconds.
std::optional<Duration> parse_clock_reading(std::string_view text) {
  const auto fields = split(text, ':');
  if (fields.size() != 3) return std::nullopt;
  return parse_duration(fmt::format("{}h{}m{}s", fields[0], fields[1], fields[2]));
}

}  // namespace

std::optional<std::uint64_t> parse_size(std::string_view text) {
  const Quantity quantity = split_unit(text);
  const auto unit = bytes_in(quantity.unit);
  return unit ? multiply(quantity.number, *unit) : std::nullopt;
}

std::optional<Duration> parse_duration(std::string_view text) {
  text = trim(text);
  if (text.find(':') != std::string_view::npos) return parse_clock_reading(text);
  Duration total{};
  for (bool first = true; first || !text.empty(); first = false) {
    const std::size_t end = std::min(
        text.find_first_of("0123456789", text.find_first_not_of("0123456789.")), text.size());
    const Quantity part = split_unit(text.substr(0, end));
    // Only the first number may lack a unit: the 30 in "1h30" is ambiguous.
    const auto unit = part.unit.empty() && !first ? std::nullopt : time_in(part.unit);
    const auto count = unit ? multiply(part.number, unit->count()) : std::nullopt;
    if (!count || *count > static_cast<std::uint64_t>((max_duration - total).count()))
      return std::nullopt;
    total += Duration(*count);
    text.remove_prefix(end);
  }
  return total;
}

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

}  // namespace railyard
