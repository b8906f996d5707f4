#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/hash.hpp"
#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard::checkpoint {

/// How a dataset's folder has come to differ from what it held at completion.
struct Change {
  /// In order of how surely it shows that the application had not finished writing.
  enum class Kind : std::uint8_t { none, removed, retimed, written, added };

  Kind kind = Kind::none;
  std::string path;

  explicit operator bool() const { return kind != Kind::none; }
  /// Such as "/cache/file was added".
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string_view advice() const;
  static void fields(auto& self, auto& codec) { codec(self.kind, self.path); }
};

/// The names, sizes and times in a folder, and the hashes of the files that are open for writing,
/// whose times may not move. It lives in memory only. Its const calls are thread-safe.
class Baseline {
 public:
  Baseline(std::string folder, const Context& context);

  /// The gravest, if there are several.
  [[nodiscard]] Change find_change(const Context& context) const;
  /// Throws ErrorKind::source_changed if there is one.
  void require_unchanged(const Context& context) const;
  /// After Railyard has set the files' modes and times, and before it links to them.
  void accept_times(const Context& context);

 private:
  struct File {
    FileType type = FileType::file;
    std::uint64_t size = 0;
    std::int64_t modified_ns = 0;
    std::string link_target;
    std::uint32_t mode = 0;
    /// Its ctime, which shows a write even if the time is set back. Not for one with other links.
    std::optional<std::int64_t> changed_ns;
    std::optional<Hash128> hash;
  };

  [[nodiscard]] Change::Kind compare(const ObjectInfo& now, Store& store,
                                     const Context& context) const;

  std::string folder_;
  std::map<std::string, File> files_;
};

}  // namespace railyard::checkpoint
