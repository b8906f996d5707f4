#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "railyard/client.hpp"

namespace railyard::axl {

/// The files that one rank added. Whoever takes them over keeps them together, since the list is
/// what finds their bookkeeping.
using Share = std::vector<FilePair>;

/// The numbers are stored.
enum class Stage : std::uint8_t { created = 0, dispatched = 1, finished = 2, cancelled = 3 };

/// What a restarted job must know of a transfer. Progress is kept in the destination, not here.
struct State {
  bool synchronous = false;
  bool keep_attributes = false;
  Stage stage = Stage::created;
  std::vector<Share> shares;
};

std::string encode(const State& state);
/// Throws if the bytes are not as encode() made them. `source` names them in the message.
State decode(const std::string& bytes, const std::string& source);

/// Nothing only if there is no such file.
std::optional<State> read_state_file(const std::string& path);
/// Durable on return. A crash leaves the old file or the new.
void write_state_file(const std::string& path, const State& state);
void remove_state_file(const std::string& path);

/// Makes it durable that an absolute path exists, or that it does not.
void sync_folder_of(const std::string& path);

}  // namespace railyard::axl
