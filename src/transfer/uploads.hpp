#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "store/store.hpp"

namespace railyard {

/// Gives all senders of one file's parts the same multipart upload. Whoever finds none begins one
/// and records it by put-if-absent; a loser aborts its own. The records also let abandoned uploads
/// be found, which not every server can list. Thread-safe.
class Uploads {
 public:
  /// With no `folder` nothing is recorded, for a transfer that is too small to be resumed or
  /// shared. The destructor then aborts the unfinished uploads.
  Uploads(Store& store, std::optional<std::string> folder, std::string transfer_id, bool resumed)
      : store_(store),
        folder_(std::move(folder)),
        transfer_id_(std::move(transfer_id)),
        resumed_(resumed) {}
  Uploads(const Uploads&) = delete;
  ~Uploads();

  /// Returns the file's upload, and begins one if necessary. Returns nothing if none is under way
  /// and `is_needless` returns true.
  std::optional<std::string> join(std::uint64_t ordinal, const FileSpec& file,
                                  const std::function<bool()>& is_needless);
  void forget(std::uint64_t ordinal);

  /// Aborts every upload that is recorded anywhere below `folder`.
  /// Returns whether the folder had any key.
  static bool abort_all(Store& store, const std::string& folder);

 private:
  struct Choice {
    std::mutex mutex;
    bool made = false;
    std::string key;
    std::optional<std::string> upload;
  };

  std::string begin_or_adopt(const std::string& upload_record_key, const FileSpec& file);

  Store& store_;
  std::optional<std::string> folder_;
  std::string transfer_id_;
  bool resumed_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<Choice>> choices_;
};

}  // namespace railyard
