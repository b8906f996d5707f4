#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

// Where a container keeps what. docs/format.md says what is in each.
namespace railyard::layout {

inline constexpr std::string_view home = ".railyard/";
inline constexpr std::string_view hint = ".railyard/head";
inline constexpr std::string_view log = ".railyard/log/";
inline constexpr std::string_view data = ".railyard/data/";
inline constexpr std::string_view work = ".railyard/work/";
inline constexpr std::string_view ballast = ".railyard/ballast/";
inline constexpr std::string_view catalogue = ".railyard/data/catalogue/";
inline constexpr std::string_view edits = ".railyard/data/edits/";
/// In a transfer's data folder, for a dataset whose files get links under the application's names.
inline constexpr std::string_view hidden_files = "files/";

inline std::string record(std::uint64_t number) {
  return fmt::format("{}{:012}/record", log, number);
}

inline std::string data_of(std::string_view transfer) {
  return fmt::format("{}{}/", data, transfer);
}

inline std::string work_of(std::string_view transfer) {
  return fmt::format("{}{}/", work, transfer);
}

/// A key that the store of a container in a pool takes to one of the pool's targets.
std::string on_target(std::uint32_t number, std::string_view key);
/// The reverse. The number is 0 for a key of the container's own location.
std::pair<std::uint32_t, std::string_view> split_target(std::string_view key);

inline std::string crew_home(std::string_view crew) {
  return work_of(fmt::format("crew-{}", crew));
}

/// The record's number in a shard's key tells clean-up which shards can no longer come into use.
inline std::string catalogue_stem(std::uint64_t number) {
  return fmt::format("{}{:012}-", catalogue, number);
}

}  // namespace railyard::layout
