#pragma once

#include <optional>
#include <string>

#include "container/format/record.hpp"
#include "data/erasure_code.hpp"

namespace railyard {

inline constexpr std::string_view object_class_property = "oclass";
inline constexpr std::string_view pack_property = "pack";
inline constexpr std::string_view incremental_property = "incremental";

/// How data is spread over a pool's targets.
struct ObjectClass {
  std::string name = "S1";    ///< The canonical spelling.
  std::uint32_t stripes = 1;  ///< The most targets that a version uses; 0 for all.
  std::uint32_t copies = 1;
  std::optional<ErasureCode> code;

  /// Parses "S1", "SX", "RP_2" or "EC_4P2", in any case, with or without DAOS's "OC_" prefix and
  /// group suffix. Throws ErrorKind::invalid for anything else.
  static ObjectClass parse(std::string_view text);

  [[nodiscard]] bool is_plain() const { return stripes == 1; }
  /// How many targets each object lies on.
  [[nodiscard]] std::uint32_t targets_per_object() const {
    return code ? code->fragments() : copies;
  }
  /// How many of those may be lost.
  [[nodiscard]] std::uint32_t tolerance() const {
    return code ? code->parity_fragments : copies - 1;
  }
  [[nodiscard]] std::uint64_t stored_bytes(std::uint64_t bytes) const;
};

/// Chooses targets for a class among the store's enabled ones. Throws if there are too few.
/// `rotation` picks the first target, to spread versions that do not use them all.
Placement place_on(Store& store, const ObjectClass& object_class, bool pack,
                   std::uint64_t rotation);

/// Whether all the placement's targets are enabled.
bool is_usable(const Placement& placement, Store& store);

/// Whether files that are not packed lie in the version's folder, under their own paths.
bool has_plain_files(const Placement& placement);

/// Whether each file is one object of its own, which other programs can read.
bool has_only_plain_files(const Placement& placement);

}  // namespace railyard
