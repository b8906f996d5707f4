#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "railyard/error.hpp"

namespace railyard {

/// Why a copy has left out one file or folder.
struct FileFailure {
  std::string location;
  ErrorKind kind = ErrorKind::failed;
  std::string message;

  static FileFailure of(std::string location, const Error& error) {
    return {std::move(location), error.kind(), error.what()};
  }
  static void fields(auto& self, auto& codec) { codec(self.location, self.kind, self.message); }
};

/// The failures of a copy that goes on after them.
struct Failures {
  /// The list travels in receipts, whose size is limited.
  static constexpr std::size_t max_listed = 100'000;

  std::vector<FileFailure> listed;
  std::uint64_t count = 0;

  [[nodiscard]] bool empty() const { return count == 0; }
  /// A folder's failure stands for the same failure of all that it holds.
  void add(FileFailure failure) {
    if (!listed.empty() && listed.back().message == failure.message &&
        (failure.location + '/').starts_with(listed.back().location + '/'))
      return;
    if (++count <= max_listed) listed.push_back(std::move(failure));
  }
  void add(const Failures& more) {
    for (const FileFailure& failure : more.listed) add(failure);
    count += more.count - more.listed.size();
  }

  static void fields(auto& self, auto& codec) { codec(self.listed, self.count); }
};

}  // namespace railyard
