#pragma once

#include <cstdint>
#include <span>
#include <string_view>

// The module that reads from the store. It brings in librailyard and all that it needs, so it is
// loaded only once there is something to read. Failures are null or false.
namespace railyard::intercept {

struct Connection;
struct Cursor;

struct Reader {
  /// Takes the texts of a Greeting.
  Connection* (*connect)(const char* container, const char* variables);
  /// Takes over `previous`, if any, and keeps what it has read ahead if the map is the same.
  Cursor* (*open)(Connection& connection, std::string_view map_text, Cursor* previous);
  bool (*read)(Cursor& cursor, std::uint64_t offset, std::span<char> buffer);
  void (*close)(Cursor* cursor);
};

inline constexpr char reader_symbol[] = "railyard_il_reader";

}  // namespace railyard::intercept
