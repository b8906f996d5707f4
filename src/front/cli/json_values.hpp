// What the documents of --json are made of. nlohmann-json is slow to compile, so few files include
// this.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "format.hpp"

namespace railyard::cli {

using Json = nlohmann::ordered_json;

// Escapes all but ASCII, so that no name can send control characters to a terminal.
inline std::string dump(const Json& value) { return value.dump(-1, ' ', /*ensure_ascii=*/true); }

inline std::string document(const Json& value) { return dump(value) + '\n'; }

inline bool is_utf8(const std::string& bytes) {
  const Json value = bytes;
  return value.dump(-1, ' ', false, Json::error_handler_t::ignore) ==
         value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline Json text(const std::string& bytes) { return is_utf8(bytes) ? bytes : printable(bytes); }

inline Json text_or_null(const std::string& bytes) { return bytes.empty() ? Json() : text(bytes); }

inline Json time_or_null(const std::optional<Timestamp>& time) {
  return time ? Json(format_time(*time)) : Json();
}

// JSON cannot hold a name that is not UTF-8, so such a name's exact bytes are added as KEY_hex.
inline void put_name(Json& object, const std::string& key, const std::string& name) {
  if (is_utf8(name)) {
    object[key] = name;
    return;
  }
  object[key] = printable(name);
  object[key + "_hex"] = to_hex(name);
}

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

template <class Item, class Convert>
Json array_of(const std::vector<Item>& items, Convert convert) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(convert(item));
  return array;
}

}  // namespace railyard::cli
