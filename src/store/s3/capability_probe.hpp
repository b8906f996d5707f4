#pragma once

#include <functional>
#include <string>
#include <vector>

#include "store/s3/session.hpp"

// Servers differ in what they check, and a list of endpoints may hold one of another store, which
// would take writes that nobody finds again. So a store is tried with a scratch object, below
// `prefix`, before anything depends on it.
namespace railyard::s3 {

Abilities abilities_of(Session& session, const std::string& prefix);

/// The endpoints that may take writes. One that comes alive later is tried then. Throws
/// ErrorKind::conflict, naming the endpoint, if one does not show what the others wrote.
std::vector<bool> vetted_endpoints(Session& session, const std::string& prefix);

/// Likewise, but a store that takes no scratch object, being full, must still be emptied. Then they
/// are the endpoints that have shown an object.
std::vector<bool> endpoints_for_removal(Session& session, const std::string& prefix);

/// Sends a read. If an endpoint that has not yet shown any object finds nothing, another is asked
/// too, so that a stray endpoint is never taken for proof that something is absent.
Reply send_read(Session& session, Request request,
                const std::function<bool(const Reply&)>& finds_nothing = {});

/// Whether the server refuses a body whose checksum is wrong.
bool refuses_wrong_checksum(Session& session, Request put, Integrity integrity);

}  // namespace railyard::s3
