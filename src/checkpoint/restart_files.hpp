#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "checkpoint/container_handle.hpp"
#include "checkpoint/recover.hpp"
#include "checkpoint/shared_reader.hpp"
#include "container/format/index.hpp"

namespace railyard::checkpoint {

/// Maps the application's paths to the files of the checkpoint that it restarts from, and fetches
/// them from the container if need be. Thread-safe.
class RestartFiles {
 public:
  /// How stored() spares the store, with the help of the caches and the group.
  struct Sharing {
    SharedReader* reader = nullptr;  ///< If it is null, each rank fetches its own files.
    bool needs_all = false;          ///< Every cache is to get every file.
    bool manages_cache = false;
  };

  /// For a recovered dataset. Other nodes' files are fetched from `version`, if it has been
  /// flushed.
  static std::unique_ptr<RestartFiles> cached(const Dataset& dataset, const Level& level, Rank rank,
                                              std::optional<VersionRecord> version,
                                              ContainerHandle& handle);
  /// Collective. For a version in the container. Verifies every byte, by fetching each file into
  /// `dataset_folder` on the rank that is likely to read it.
  static std::unique_ptr<RestartFiles> stored(Collectives& peers, const VersionRecord& version,
                                              const std::string& dataset_folder,
                                              ContainerHandle& handle, const Sharing& sharing);
  /// Collective. For a `dataset_folder` that all ranks can read, and that has all the version's
  /// files.
  static std::unique_ptr<RestartFiles> copied(Collectives& peers, const VersionRecord& version,
                                              const std::string& dataset_folder,
                                              ContainerHandle& handle);
  /// For files that Railyard did not write. `folder` ends in a slash, or is empty for the prefix.
  static std::unique_ptr<RestartFiles> plain(const std::string& prefix, const std::string& folder,
                                             ContainerHandle& handle);

  /// Returns where to read the file at `path`, which is relative to the prefix. Failing that, looks
  /// for a file called `base_name`, unless that is empty, and throws if there are several.
  std::optional<std::string> find(const std::optional<std::string>& path,
                                  const std::string& base_name);
  std::string folder();
  /// If find() or folder() has failed because the store was unreachable, throws that error again.
  void require_no_outage();

 private:
  RestartFiles(std::string folder, ContainerHandle& handle)
      : folder_(std::move(folder)), handle_(handle) {}

  void fetch_together(Collectives& peers, SharedReader& reader, std::vector<Entry> files);
  void read_version(const std::function<void(Store&)>& read);
  std::optional<std::string> find(const std::string& path);
  std::optional<std::string> find_by_base_name(const std::string& base_name);
  [[nodiscard]] bool is_here(const std::string& path) const;
  void fetch(const std::function<void(const std::function<void(const IndexEntry&)>&)>& files,
             bool alone);

  /// The folder in which paths relative to the prefix are looked up. Ends in '/'.
  std::string folder_;
  ContainerHandle& handle_;
  std::mutex mutex_;
  std::vector<std::string> own_paths_;
  std::optional<std::string> plain_folder_;
  std::optional<VersionRecord> version_;
  std::optional<IndexReader> index_;
  std::optional<Error> outage_;
  bool lacks_files_ = false;
};

}  // namespace railyard::checkpoint
