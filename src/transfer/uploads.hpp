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

/// Gives all who send parts of one file the same upload. Whoever comes first begins one and offers
/// it by create-if-absent; a loser aborts its own. The offers also let abandoned uploads be found,
/// which not every server can list. Thread-safe.
class Uploads {
 public:
  /// With no folder nothing is offered: the transfer is too small to be resumed or shared.
  Uploads(Store& store, std::optional<std::string> folder, std::string mark, bool resumed)
      : store_(store), folder_(std::move(folder)), mark_(std::move(mark)), resumed_(resumed) {}
  Uploads(const Uploads&) = delete;
  ~Uploads();

  /// Nothing if no upload is under way and `is_needless` says that none is needed.
  std::optional<std::string> join(std::uint64_t ordinal, const FileSpec& file,
                                  const std::function<bool()>& is_needless);
  void forget(std::uint64_t ordinal);

  /// Aborts all that were offered anywhere below a folder.
  static void abort_all(Store& store, const std::string& folder);

 private:
  struct Choice {
    std::mutex mutex;
    bool made = false;
    std::string key;
    std::optional<std::string> upload;
  };

  std::string elect(const std::string& offer_key, const FileSpec& file);

  Store& store_;
  std::optional<std::string> folder_;
  std::string mark_;
  bool resumed_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<Choice>> choices_;
};

}  // namespace railyard
