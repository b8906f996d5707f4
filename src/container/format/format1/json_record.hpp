// Reads the records of format 1, which are JSON.
#pragma once

#include <string_view>

#include "container/format/record.hpp"

namespace railyard::format1 {

/// Throws ErrorKind::damaged, or ErrorKind::unsupported if the first line names a newer format.
Record parse_record(std::string_view text, std::string_view location);

/// Sets `edits`, which format 1 did not store.
void note_edits(VersionRecord& version);

}  // namespace railyard::format1
