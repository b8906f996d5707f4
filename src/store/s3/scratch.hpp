#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "railyard/network.hpp"
#include "store/s3/session.hpp"

namespace railyard::s3 {

/// A temporary object for `net check`, reached by one path. The destructor removes it, even after a
/// failure or a stop; if that fails, a notice names the object.
class Scratch {
 public:
  Scratch(Session& session, const std::string& prefix, std::size_t path);
  Scratch(const Scratch&) = delete;
  ~Scratch();

  /// A request for the object, pinned to the path and with a short timeout.
  [[nodiscard]] Request request(std::string_view method) const;
  /// Writes the object, and returns the server's final reply, which may be an error.
  Reply write(HeaderChecksumBody& body, Fields headers = {});
  Reply write(std::string_view bytes, Fields headers = {});
  /// Whether the server refuses to write the object with a wrong checksum of this kind.
  bool verifies_checksum(Integrity integrity);

 private:
  void remove(const std::string& version);

  Session& session_;
  // An abandoned write might land after the removal, so writes and removals ignore stop requests.
  Session unstoppable_;
  std::string key_;
  std::size_t path_;
  bool may_exist_ = false;
  std::vector<std::string> versions_;  ///< The object's versions, in a versioned bucket.
};

/// Makes a Finding from an error whose message has the form "cannot ACTION: CAUSE; ADVICE". Throws
/// if the error is a cancellation.
Finding finding_from(const Error& error);

}  // namespace railyard::s3
