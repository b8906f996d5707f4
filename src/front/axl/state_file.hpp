#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "railyard/client.hpp"

namespace railyard::axl {

/// The files that one rank added. A rank that takes them over must copy them as the same list,
/// because the list identifies the copy's stored progress.
using FileList = std::vector<FilePair>;

/// The state file stores these numbers, so they must not change.
enum class Stage : std::uint8_t { created = 0, dispatched = 1, finished = 2, cancelled = 3 };

/// What a restarted job must know of a transfer. Progress is kept in the destination, not here.
struct State {
  bool synchronous = false;
  bool keep_attributes = false;
  Stage stage = Stage::created;
  std::vector<FileList> files_of_ranks;
};

std::string encode(const State& state);
/// Throws if the bytes are not as encode() made them. `source` names them in the message.
State decode(const std::string& bytes, const std::string& source);

/// Returns nothing only if the file does not exist. Throws for any other failure.
std::optional<State> read_state_file(const std::string& path);
/// Durable on return. A crash leaves the old file or the new.
void write_state_file(const std::string& path, const State& state);
void remove_state_file(const std::string& path);

/// Syncs the parent folder of an absolute path, so that the path's creation or removal is durable.
void sync_folder_of(const std::string& path);

}  // namespace railyard::axl
