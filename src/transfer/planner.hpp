#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "transfer/archive_planner.hpp"
#include "transfer/failures.hpp"
#include "transfer/path_filter.hpp"
#include "transfer/plan.hpp"
#include "transfer/prefix_checker.hpp"

namespace railyard {

/// Fills a plan, and refuses what the destination could not hold before any byte has moved.
class Planner {
 public:
  /// With no destination the tree is for a container, which takes all that POSIX can name.
  /// `filter` chooses what add_tree() adds. With `failures`, what cannot be read or named is listed
  /// there and left out.
  Planner(Plan& plan, const Store* destination, const Context& context, PathFilter filter = {},
          Failures* failures = nullptr)
      : plan_(plan),
        destination_(destination),
        context_(context),
        filter_(std::move(filter)),
        failures_(failures) {}

  /// For a transfer that has an --archive option, before the first entry. Without this call,
  /// entries are taken as they come.
  void choose_archive(bool archive);

  /// Adds an entry, and any folders above it that are missing. Entries must come in byte order of
  /// their paths. `origin` and `origin_key` name the entry's source in messages.
  void add(Entry entry, const std::vector<Extent>& extents, const Source& origin,
           std::string_view origin_key);

  /// Adds `file` under `path`. `number` is the index of `source` in the transfer's Sources.
  void add_file(Source& source, std::uint32_t number, const ObjectInfo& file, std::string path);

  /// Adds everything in `folder` of `source`, below `path`. Returns whether there was anything. If
  /// the destination cannot hold links, they are always followed.
  bool add_tree(Store& source, std::uint32_t number, std::string_view folder,
                const std::string& path, OutsideLinks links = OutsideLinks::keep);

  void close();

 private:
  [[nodiscard]] bool holds_tree() const {
    return destination_ == nullptr || destination_->traits().file_system;
  }
  [[nodiscard]] std::optional<std::string> validate_entry(const Entry& entry);
  [[nodiscard]] bool stays_without_attributes(Entry& entry, std::string location,
                                              const Error& error);
  void imply_folders(std::string_view path);

  Plan& plan_;
  const Store* destination_;
  const Context& context_;
  PathFilter filter_;
  Failures* failures_;
  std::optional<std::string> last_path_;
  std::optional<std::string> last_folder_;
  PrefixChecker files_;
  std::optional<ArchivePlanner> archive_;
  std::int64_t last_change_ns_ = 0;
};

}  // namespace railyard
