// Whether files hold the bytes of a version. Only the bytes themselves can show that they do.
#pragma once

#include <functional>

#include "container/format/index.hpp"

namespace railyard {

/// Ordered by precedence: of two results for one version, the greater holds.
enum class Comparison : std::uint8_t {
  same,
  damaged,  ///< Some of the version cannot be read. Nothing shows a difference.
  different,
};

/// The range of a stored file that a segment of another file of that size covers.
Segment same_range_of(const IndexEntry& stored, const Segment& segment);

/// Whether the checksums that the version has recorded are not those of the segment's blocks.
bool checksums_differ(const Segment& stored, const std::vector<std::uint32_t>& checksums);

/// Compares a segment's bytes with the version's. `stored` is from same_range_of(), and `store` is
/// the container's.
Comparison compare_segment(const Segment& segment, const Sources& sources, const Segment& stored,
                           Store& store, const Context& context);

/// Compares a plan's files, or those that `is_wanted` accepts, with the same paths in an index.
Comparison compare_with_version(const Plan& plan, const Sources& sources, Store& store,
                                const TreeRef& tree, const Context& context,
                                const std::function<bool(const std::string&)>& is_wanted = {});

}  // namespace railyard
