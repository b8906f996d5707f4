#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.hpp"
#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard::checkpoint {

/// A difference between a dataset's folder and what it held when the dataset was completed.
struct Change {
  /// Ordered by how surely each shows that the application had not finished writing.
  enum class Kind : std::uint8_t { none, removed, retimed, written, added };

  Kind kind = Kind::none;
  std::string path;

  explicit operator bool() const { return kind != Kind::none; }
  /// Such as "/cache/file was added".
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string_view advice() const;
  static void fields(auto& self, auto& codec) { codec(self.kind, self.path); }
};

/// A snapshot of a folder's names, sizes and times, for detecting later changes. Files that are
/// open for writing are also hashed, because a write may not update their times. It is never
/// stored. Its const calls are thread-safe.
class Baseline {
 public:
  /// `has_trusted_writers` says that Railyard itself has them open, and has finished with them.
  Baseline(std::string folder, const Context& context, bool has_trusted_writers = false);

  /// The snapshot's paths, in order.
  [[nodiscard]] std::vector<std::string> paths() const;
  /// Compares the folder with the snapshot. Of several changes, returns one of the highest kind.
  [[nodiscard]] Change find_change(const Context& context) const;
  /// Throws ErrorKind::source_changed if the folder has changed.
  void require_unchanged(const Context& context) const;
  /// Records the files' current modification times, and stops comparing ctimes. Call it after
  /// Railyard has set the files' modes and times, and before it links to them.
  void accept_times(const Context& context);

 private:
  struct File {
    FileType type = FileType::file;
    std::uint64_t size = 0;
    std::int64_t modified_ns = 0;
    std::string link_target;
    std::uint32_t mode = 0;
    /// The ctime, which shows a write even if the mtime is set back. Unset for a file that has
    /// other hard links.
    std::optional<std::int64_t> changed_ns;
    std::optional<Hash128> hash;
  };

  [[nodiscard]] Change::Kind compare(const ObjectInfo& now, Store& store,
                                     const Context& context) const;

  std::string folder_;
  std::map<std::string, File> files_;
};

}  // namespace railyard::checkpoint
