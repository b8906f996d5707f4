#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "railyard/network.hpp"
#include "store/s3/session.hpp"
#include "store/s3/write_tests.hpp"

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
  /// Tests that write this object. They must not outlive it.
  WriteTests tests();
  /// These two write the object as a save writes a file, to a server with these capabilities.
  void write_as_file(Payload& payload, Capabilities capabilities);
  void write_in_parts(Payload& payload, Capabilities capabilities);
  /// Removes the object as a save would. The destructor then removes any delete marker too.
  void remove_now();
  /// Whether a write has been given a version.
  [[nodiscard]] bool is_versioned() const { return !versions_.empty(); }

 private:
  Reply send_write(const Request& put);
  void note_version(const Reply& reply);
  void remove(const std::string& version);

  Session& session_;
  // An abandoned write might land after the removal, so writes and removals ignore stop requests.
  Session unstoppable_;
  std::string key_;
  std::size_t path_;
  /// Writes that may have made an object which has no version.
  std::atomic<int> possible_writes_ = 0;
  std::mutex mutex_;                   ///< Guards `versions_` during a race.
  std::vector<std::string> versions_;  ///< The object's versions, in a versioned bucket.
};

/// Makes a Finding from an error whose message has the form "cannot ACTION: CAUSE; ADVICE". Throws
/// if the error is a cancellation.
Finding finding_from(const Error& error);

}  // namespace railyard::s3
