#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/hash.hpp"
#include "data/segment.hpp"

namespace railyard {

/// Consecutive parts of a file that is not finished yet.
struct OpenFile {
  Segment first;
  std::string upload;     ///< Empty if parts went to several.
  bool finished = false;  ///< A part came late, and found that another process had finished it.
  std::vector<std::string> parts;
  std::vector<std::uint32_t> checksums;  ///< Of each part, if the source can be held to them.

  static void fields(auto& self, auto& codec) {
    codec(self.first, self.upload, self.finished, self.parts, self.checksums);
  }
};

/// What the bytes of a segment were when they were sent.
struct SentBytes {
  std::uint64_t batch = 0;
  std::uint64_t place = 0;  ///< In the batch.
  Hash128 hash;
  bool may_change_unseen = false;  ///< As Reader has it.

  static void fields(auto& self, auto& codec) {
    codec(self.batch, self.place, self.hash, self.may_change_unseen);
  }
};

/// What a run of batches has left at the destination.
struct Receipt {
  std::uint64_t bytes = 0;
  std::vector<OpenFile> open_files;
  std::string summary;  ///< The ledger's.
  /// A batch's own receipt has all that were sent. A merged one has those that may change unseen.
  std::vector<SentBytes> sent;

  void add(OpenFile file) {
    if (open_files.empty() || open_files.back().first.ordinal != file.first.ordinal) {
      open_files.push_back(std::move(file));
      return;
    }
    OpenFile& earlier = open_files.back();
    if (earlier.upload != file.upload) earlier.upload.clear();
    earlier.finished = earlier.finished || file.finished;
    std::ranges::move(file.parts, std::back_inserter(earlier.parts));
    std::ranges::copy(file.checksums, std::back_inserter(earlier.checksums));
  }

  static void fields(auto& self, auto& codec) {
    codec(self.bytes, self.open_files, self.summary, self.sent);
  }
};

}  // namespace railyard
