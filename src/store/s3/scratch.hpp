#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "railyard/network.hpp"
#include "store/s3/session.hpp"

namespace railyard::s3 {

/// An object of a check, reached by one path. It is removed when this ends, even after a failure
/// or a stop; if that cannot be done, a notice names it.
class Scratch {
 public:
  Scratch(Session& session, const std::string& prefix, std::size_t path);
  Scratch(const Scratch&) = delete;
  ~Scratch();

  /// A request for the object that soon gives up.
  [[nodiscard]] Request request(std::string_view method) const;
  /// Returns the server's last word.
  Reply write(CheckedBody& body, Fields headers = {});
  Reply write(std::string_view bytes, Fields headers = {});
  /// Whether the server refuses to write it with a wrong checksum.
  bool is_guarded_by(Integrity integrity);

 private:
  void remove(const std::string& version);

  Session& session_;
  // A write that was abandoned might land after the removal, so neither can be stopped.
  Context unstoppable_context_;
  Session unstoppable_;
  std::string key_;
  std::size_t path_;
  bool may_exist_ = false;
  std::vector<std::string> versions_;  ///< In a bucket that keeps them.
};

/// Takes a message of the form "cannot ACTION: CAUSE; ADVICE" apart.
Finding finding_from(const Error& error);

}  // namespace railyard::s3
