#pragma once

#include <functional>
#include <string>

#include "container/format/index.hpp"
#include "railyard/containers.hpp"

namespace railyard {

/// Lists and reads the files of one version, holding one shard of each level of its index. Paths
/// are as users type them; one that the version lacks is ErrorKind::not_found. Not thread-safe.
class Browser {
 public:
  Browser(Store& store, const VersionRecord& version)
      : store_(store), name_(version.transfer.name), index_(store, version.tree) {}

  /// For a file, visits it with its name as the path. For a folder, visits its entries, with paths
  /// relative to the folder.
  void list(std::string_view path, bool recursive, const std::function<void(const Entry&)>& visit);

  /// Passes a file's bytes to `sink`, in order. Follows links that stay inside the version.
  void read(std::string_view path, const std::function<void(std::string_view)>& sink,
            Context& context);

  /// Fills each range's buffer straight from the store, with many requests at once. Throws
  /// ErrorKind::invalid, before it reads any, if a range passes the end of its file.
  void read(const std::vector<ReadRange>& ranges, Context& context);

 private:
  IndexEntry find_file(std::string_view path);
  IndexEntry find(std::string_view path);
  IndexEntry follow(std::string_view path);
  [[nodiscard]] std::string describe(std::string_view path) const;

  Store& store_;
  std::string name_;
  IndexReader index_;
};

}  // namespace railyard
