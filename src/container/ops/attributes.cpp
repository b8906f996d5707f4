#include "container/ops/attributes.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

constexpr std::string_view attribute_prefix = "user.";
constexpr std::size_t max_attribute_name_bytes = 255;
constexpr std::uint64_t max_attribute_bytes = 64 * kib;
constexpr std::uint64_t max_version_attribute_bytes = 16 * kib;

bool is_text(std::string value) {
  std::erase_if(value, [](char byte) { return byte == '\n' || byte == '\r' || byte == '\t'; });
  return is_printable(value);
}

void check_attribute(std::string_view name, const std::optional<std::string>& value) {
  if (name.empty() || name.size() > max_attribute_name_bytes || !is_printable(name)) {
    fail(ErrorKind::invalid, "'{}' cannot name an attribute; use 1 to {} bytes of text on one line",
         name.substr(0, max_attribute_name_bytes), max_attribute_name_bytes);
  }
  if (value && !is_text(*value)) {
    fail(ErrorKind::invalid, "the value for '{}' is not UTF-8 text; encode it, as base64 does",
         name);
  }
}

}  // namespace

void check_version_attributes(const Properties& attributes) {
  std::uint64_t bytes = 0;
  for (const auto& [name, value] : attributes) {
    check_attribute(name, value);
    bytes += name.size() + value.size();
  }
  if (bytes > max_version_attribute_bytes) {
    fail(ErrorKind::invalid, "a version's attributes may not pass {}; keep large ones in a file",
         format_size(max_version_attribute_bytes));
  }
}

std::map<std::string, std::string> attributes_of(const Record& record) {
  std::map<std::string, std::string> attributes;
  for (const auto& [key, value] : record.properties) {
    if (key.starts_with(attribute_prefix)) attributes[key.substr(attribute_prefix.size())] = value;
  }
  return attributes;
}

void set_attribute(Container& container, std::string_view name,
                   const std::optional<std::string>& value) {
  check_attribute(name, value);
  const std::string key = std::string(attribute_prefix).append(name);
  container.write_txn([&](Record& next, Catalogue&) {
    if (value) {
      next.properties[key] = *value;
    } else if (next.properties.erase(key) == 0) {
      fail(ErrorKind::not_found, "{} has no attribute '{}'; railyard cont list-attrs lists them",
           container.store().url(""), name);
    }
    std::uint64_t bytes = 0;
    for (const auto& [each, text] : attributes_of(next)) bytes += each.size() + text.size();
    if (bytes > max_attribute_bytes) {
      fail(ErrorKind::invalid, "the attributes of {} would pass {}; keep large ones in a file",
           container.store().url(""), format_size(max_attribute_bytes));
    }
    next.operations.push_back(fmt::format("{} {}", value ? "set" : "unset", name));
  });
}

}  // namespace railyard
