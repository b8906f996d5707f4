#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transfer/plan.hpp"
#include "transfer/prefix_checker.hpp"

namespace railyard {

/// Fills a plan, and refuses what the destination could not hold before any byte has moved.
class Planner {
 public:
  /// With no destination the tree is for a container, which takes all that POSIX can name.
  Planner(Plan& plan, const Store* destination, const Context& context)
      : plan_(plan), destination_(destination), context_(context) {}

  /// In byte order of paths. Folders above the entry that have not been added are implied.
  /// `origin` says where it comes from, for messages.
  void add(const Entry& entry, const std::vector<Extent>& extents, const Store& origin,
           std::string_view origin_key);

  /// A file of the source with this number, as `path`.
  void add_file(const Store& source, std::uint32_t number, const ObjectInfo& file,
                std::string path);

  /// All that is in a folder of that source, below `path`. Returns whether there was anything. For
  /// a destination that cannot hold links, they are always followed.
  bool add_tree(Store& source, std::uint32_t number, std::string_view folder,
                const std::string& path, OutsideLinks links = OutsideLinks::keep);

  void close();

 private:
  [[nodiscard]] bool holds_tree() const {
    return destination_ == nullptr || destination_->traits().file_system;
  }
  [[nodiscard]] std::optional<std::string> objection(const Entry& entry);
  void imply_folders(std::string_view path);

  Plan& plan_;
  const Store* destination_;
  const Context& context_;
  std::optional<std::string> last_path_;
  std::optional<std::string> last_folder_;
  FileStack files_;
  std::int64_t last_change_ns_ = 0;
};

}  // namespace railyard
