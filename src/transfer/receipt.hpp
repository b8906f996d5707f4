#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.hpp"
#include "data/segment.hpp"
#include "transfer/failures.hpp"

namespace railyard {

/// Consecutive parts of a file that is not finished yet.
struct PartialUpload {
  Segment first;
  std::string upload;     ///< Empty if the parts went to different uploads, or to none.
  bool finished = false;  ///< A late part found that another process had finished the file.
  std::vector<std::string> parts;
  std::vector<std::uint64_t> checksums;  ///< For Source::confirm_read().
  std::optional<FileFailure> failure;    ///< Why the file is given up, if it is.

  static void fields(auto& self, auto& codec) {
    codec(self.first, self.upload, self.finished, self.parts, self.checksums, format1::end,
          self.failure);
  }
};

/// The hash of a segment's bytes as they were sent.
struct SentBytes {
  std::uint64_t batch = 0;
  std::uint64_t index_in_batch = 0;
  Hash128 hash;
  bool may_change_unseen = false;  ///< From Reader::may_change_unseen().

  static void fields(auto& self, auto& codec) {
    codec(self.batch, self.index_in_batch, self.hash, self.may_change_unseen);
  }
};

/// What a range of consecutive batches has left at the destination.
struct Receipt {
  std::uint64_t bytes = 0;
  std::vector<PartialUpload> partial_uploads;
  std::string summary;  ///< From Sink::summarize() or Sink::combine().
  /// A batch's receipt lists every segment that was sent. A merged receipt keeps only those with
  /// `may_change_unseen`.
  std::vector<SentBytes> sent;
  Failures failures;  ///< The files that were given up, and are not in `partial_uploads`.

  void add(PartialUpload file) {
    if (partial_uploads.empty() || partial_uploads.back().first.ordinal != file.first.ordinal) {
      partial_uploads.push_back(std::move(file));
      return;
    }
    PartialUpload& earlier = partial_uploads.back();
    if (earlier.upload != file.upload) earlier.upload.clear();
    earlier.finished = earlier.finished || file.finished;
    if (!earlier.failure) earlier.failure = std::move(file.failure);
    std::ranges::move(file.parts, std::back_inserter(earlier.parts));
    std::ranges::copy(file.checksums, std::back_inserter(earlier.checksums));
  }

  static void fields(auto& self, auto& codec) {
    codec(self.bytes, self.partial_uploads, self.summary, self.sent, format1::end, self.failures);
  }
};

}  // namespace railyard
