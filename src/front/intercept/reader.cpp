#include "front/intercept/reader.hpp"

#include <algorithm>
#include <string>

#include "front/intercept/store_variables.hpp"
#include "fs/internal.hpp"

namespace railyard::intercept {

struct Connection {
  internal::MapReader maps;
};

struct Cursor {
  std::string map_text;
  internal::MapReader::Cursor position;
};

namespace {

// Errors are not printed here: the read is retried through the mount, which reports real failures.

Connection* connect(const char* container, const char* variables) try {
  Environment environment = Settings().environment();
  const auto is_set = [&](const char* name) { return !environment[name].empty(); };
  if (std::ranges::none_of(store_variables, is_set)) use_store_variables(environment, variables);
  return new Connection{internal::MapReader(container, Settings(std::move(environment)))};
} catch (const std::exception&) {
  return nullptr;
}

Cursor* open(Connection& connection, std::string_view map_text, Cursor* previous) try {
  if (previous != nullptr && previous->map_text == map_text) return previous;
  delete previous;
  return new Cursor{std::string(map_text), connection.maps.open(map_text)};
} catch (const std::exception&) {
  return nullptr;
}

bool read(Cursor& cursor, std::uint64_t offset, std::span<char> buffer) try {
  cursor.position.read(offset, buffer);
  return true;
} catch (const std::exception&) {
  return false;
}

void close(Cursor* cursor) { delete cursor; }

}  // namespace

extern "C" RAILYARD_API const Reader railyard_il_reader{connect, open, read, close};

}  // namespace railyard::intercept
