#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "store/s3/session.hpp"

// Servers differ in what they check, and the list of endpoints may include a foreign endpoint: one
// of another store, which would take writes that nobody finds again. So before anything depends on
// a store, it is probed with a scratch object below `prefix`.
namespace railyard::s3 {

Capabilities capabilities_of(Session& session, const std::string& prefix);

/// Whether a race has shown create-if-absent to be atomic. If this comes before the other calls,
/// one probe serves them all, and takes no longer for the race.
bool has_create_if_absent(Session& session, const std::string& prefix);
/// Whether a conditional PUT is refused over an object that is there. After a failed race, this
/// tells a store that has a flaw from one that lacks the feature.
bool spares_existing_object(Session& session, const std::string& prefix);

/// Stands for the bucket and its list of endpoints, which is what a race has tested.
std::string race_proof(const Bucket& bucket);
/// Takes another process's successful race for this one's, if it had the same race_proof().
void accept_race_proof(Bucket& bucket, std::string_view proof);

/// The endpoints that may take writes. An endpoint that comes alive later is probed then. Throws
/// ForeignEndpoint if one does not show what the others wrote.
std::vector<bool> endpoints_for_writing(Session& session, const std::string& prefix);

/// Where to write if the scratch object is denied: the endpoints known to be one store, or else a
/// single one, so that what is written stays together.
std::vector<bool> endpoints_without_probe(Session& session);

/// As endpoints_for_writing(), but also works if the store is full or denies the scratch object,
/// since such a store must still be emptied. It then returns the endpoints that have shown an
/// object.
std::vector<bool> endpoints_for_removal(Session& session, const std::string& prefix);

/// Sends a read. If an endpoint that has not yet shown any object finds nothing, another is asked
/// too, so that a foreign endpoint's reply is never taken as proof of absence. Throws
/// ErrorKind::unavailable if the others seem healthy, but none answers in time.
Reply send_read(Session& session, Request request,
                const std::function<bool(const Reply&)>& finds_nothing = {});

}  // namespace railyard::s3
