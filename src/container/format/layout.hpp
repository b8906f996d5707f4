#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

// The keys inside a container. docs/internals/format.md says what each holds.
namespace railyard::layout {

inline constexpr std::string_view home = ".railyard/";
inline constexpr std::string_view hint = ".railyard/head";
inline constexpr std::string_view log = ".railyard/log/";
inline constexpr std::string_view anchors = ".railyard/anchors/";
inline constexpr std::string_view data = ".railyard/data/";
inline constexpr std::string_view work = ".railyard/work/";
/// Has a subfolder for each file that a group of ranks has open.
inline constexpr std::string_view groups = ".railyard/work/groups/";
inline constexpr std::string_view ballast = ".railyard/ballast/";
inline constexpr std::string_view catalogue = ".railyard/data/catalogue/";
inline constexpr std::string_view edits = ".railyard/data/edits/";
/// A subfolder of a transfer's data folder. It holds the files of a dataset whose application paths
/// are links to them.
inline constexpr std::string_view hidden_files = "files/";

inline std::string record(std::uint64_t number) {
  return fmt::format("{}{:012}/record", log, number);
}

inline std::string anchor(std::uint64_t number, std::string_view id) {
  return fmt::format("{}{:012}-{}", anchors, number, id);
}

/// The record number at the start of the last name of an anchor's, a record folder's or a catalogue
/// shard's key.
std::optional<std::uint64_t> number_of(std::string_view key);

/// The folder of the transfer that wrote the object with this key: its data folder, or its folder
/// of plain files. For an edit's object, `edits`.
std::string_view owner_folder_of(std::string_view key);

inline std::string data_of(std::string_view transfer) {
  return fmt::format("{}{}/", data, transfer);
}

inline std::string work_of(std::string_view transfer) {
  return fmt::format("{}{}/", work, transfer);
}

/// The heartbeat that tells a prune that a transfer with no crew is still being worked on.
inline std::string heartbeat_of(std::string_view transfer) { return work_of(transfer) + "pulse"; }

/// Prefixes `key` so that the store of a container in a pool routes it to target `number`.
std::string on_target(std::uint32_t number, std::string_view key);
/// The inverse of on_target(). The number is 0 for a key in the container's own location.
std::pair<std::uint32_t, std::string_view> split_target(std::string_view key);

inline std::string crew_home(std::string_view crew) {
  return work_of(fmt::format("crew-{}", crew));
}

/// The key prefix of the catalogue shards written for a record. The record's number tells garbage
/// collection which shards can no longer come into use.
inline std::string catalogue_stem(std::uint64_t number) {
  return fmt::format("{}{:012}-", catalogue, number);
}

}  // namespace railyard::layout
