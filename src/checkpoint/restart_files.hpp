#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "checkpoint/container_handle.hpp"
#include "checkpoint/recover.hpp"
#include "container/format/index.hpp"

namespace railyard::checkpoint {

/// Where a restart's files are read. Thread-safe.
class RestartFiles {
 public:
  /// Of a recovered dataset. Other nodes' files come from the version, if it has been flushed.
  static std::unique_ptr<RestartFiles> cached(const Dataset& dataset, const Level& level, Rank rank,
                                              std::optional<VersionRecord> version, Visit& visit);
  /// Collective. Checks every byte, by fetching each file to the rank that is likely to want it.
  static std::unique_ptr<RestartFiles> stored(Peers& peers, const VersionRecord& version,
                                              const std::string& shelf, Visit& visit);
  /// Collective. Of a shelf that all ranks see, and that has all the version's files.
  static std::unique_ptr<RestartFiles> copied(Peers& peers, const VersionRecord& version,
                                              const std::string& shelf, Visit& visit);
  /// Of files that Railyard did not write, which lie in a folder below the prefix.
  static std::unique_ptr<RestartFiles> plain(const std::string& prefix, const std::string& folder,
                                             Visit& visit);

  /// For a path below the prefix, or else for the base name, if one is given.
  std::optional<std::string> find(const std::optional<std::string>& path,
                                  const std::string& base_name);
  std::string folder();
  /// Throws the error of any such call that failed because the store was away.
  void require_no_outage();

 private:
  RestartFiles(std::string folder, Visit& visit) : folder_(std::move(folder)), visit_(visit) {}

  void read_version(const std::function<void(Store&)>& read);
  std::optional<std::string> find(const std::string& path);
  std::optional<std::string> complete(const std::string& base_name);
  [[nodiscard]] bool is_here(const std::string& path) const;
  void fetch(const std::function<void(const std::function<void(const IndexEntry&)>&)>& files,
             bool alone);

  std::string folder_;  ///< Stands for the prefix. Ends in '/'.
  Visit& visit_;
  std::mutex mutex_;
  std::vector<std::string> own_paths_;
  std::string plain_folder_;
  std::optional<VersionRecord> version_;
  std::optional<IndexReader> index_;
  std::optional<Error> outage_;
  bool lacks_files_ = false;
};

}  // namespace railyard::checkpoint
