#pragma once

#include "container/container.hpp"
#include "io/context.hpp"
#include "railyard/client.hpp"

namespace railyard {

/// Reads and checks the index and every stored byte of a version, copies and parity too, and adds
/// what is damaged to the report. With `repair`, it rebuilds what can be rebuilt.
void verify_version(Store& store, const VersionRecord& version, Verification& report,
                    Context& context, bool repair = false);

/// Like verify_version(), but leaves the caller's progress counters alone. Returns what is still
/// damaged.
std::vector<Damage> damage_in(Store& store, const VersionRecord& version, const Context& context,
                              bool repair);

/// Checks, and with `repair` restores, a pool's mirrors of the catalogue. Call it before verifying
/// the versions.
void verify_catalogue(const Container& container, Verification& report, bool repair);
/// Checks, and with `repair` restores, a pool's mirrors of the log. Call it after the versions.
void verify_log(const Container& container, Verification& report, bool repair);

}  // namespace railyard
