#include "front/scr/reader.hpp"

#include <charconv>
#include <limits>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/value_syntax.hpp"

namespace railyard::scr {

Reader::Reader(const Parameters& parameters, Values values)
    : parameters_(parameters), values_(std::move(values)) {}

std::optional<std::string> Reader::text(std::string_view key) {
  accept(key);
  const auto found = values_.find(key);
  if (found == values_.end()) return std::nullopt;
  std::string value = parameters_.expand(found->second);
  return value.empty() ? std::nullopt : std::optional(std::move(value));
}

bool Reader::flag(std::string_view key, bool fallback) {
  const auto value = text(key);
  if (!value) return fallback;
  if (const auto level = parse_unsigned(*value)) return *level != 0;
  if (const auto on = parse_switch(*value)) return *on;
  refuse(key, "0 or 1");
}

std::uint32_t Reader::count(std::string_view key, std::uint32_t fallback, std::uint32_t least) {
  constexpr std::uint32_t most = std::numeric_limits<std::uint32_t>::max();
  const auto value = text(key);
  if (!value) return fallback;
  const auto parsed = parse_unsigned(*value);
  if (!parsed || *parsed < least || *parsed > most) {
    refuse(key, fmt::format("a whole number from {} to {}", least, most));
  }
  return static_cast<std::uint32_t>(*parsed);
}

double Reader::number(std::string_view key, double most) {
  const std::string value = text(key).value_or("0");
  const char* end = value.data() + value.size();
  double parsed = -1;
  if (std::from_chars(value.data(), end, parsed).ptr == end && parsed >= 0 && parsed <= most) {
    return parsed;
  }
  refuse(key, fmt::format("a number from 0 to {}", most));
}

std::uint64_t Reader::bytes(std::string_view key) {
  std::string value = lowercase(text(key).value_or("0"));
  if (value.ends_with('b')) value.pop_back();
  if (const auto parsed = parse_size(value)) return *parsed;
  refuse(key, "a number of bytes, such as 500MB");
}

void Reader::refuse(std::string_view key, std::string_view wanted) const {
  const RawValue& value = values_.at(std::string(key));
  fail(ErrorKind::invalid, "{}: {}={} cannot be used; give {}", value.origin, key,
       parameters_.expand(value), wanted);
}

std::vector<std::string> Reader::unasked() const {
  std::vector<std::string> keys;
  for (const auto& value : values_) {
    if (!asked_.contains(value.first)) keys.push_back(value.first);
  }
  return keys;
}

}  // namespace railyard::scr
