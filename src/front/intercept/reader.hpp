#pragma once

#include <cstdint>
#include <span>
#include <string_view>

// The module that reads from the store. It depends on librailyard and all its libraries, so it is
// loaded only at the first direct read. Its functions return null or false on failure.
namespace railyard::intercept {

struct Connection;
struct Cursor;

struct Reader {
  /// The arguments are the fields of a Handshake.
  Connection* (*connect)(const char* container, const char* variables);
  /// Takes ownership of `previous`, which may be null. Keeps its read-ahead if the map is the same.
  Cursor* (*open)(Connection& connection, std::string_view map_text, Cursor* previous);
  bool (*read)(Cursor& cursor, std::uint64_t offset, std::span<char> buffer);
  void (*close)(Cursor* cursor);
};

inline constexpr char reader_symbol[] = "railyard_il_reader";

}  // namespace railyard::intercept
