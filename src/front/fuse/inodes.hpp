#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/units.hpp"
#include "railyard/file_system.hpp"

// The kernel speaks of numbers, and the file API of paths. This table lies between them.
namespace railyard::fuse {

/// How long the kernel may trust a name or a status. It never remembers that a name is missing.
inline constexpr double trust_seconds = 1;

class Inode;
using InodePtr = std::shared_ptr<Inode>;

/// One open(2) of a file. `file` can be written whenever the mount can.
struct Handle {
  InodePtr inode;
  File file;
  bool writes = false;
  std::uint64_t opened_at = 0;  ///< The revision.
  std::atomic<bool> has_mapped_writes = false;
};

/// What the kernel knows by one number. Thread-safe.
class Inode : public std::enable_shared_from_this<Inode> {
 public:
  Inode(std::uint64_t number, const Status& status)
      : number_(number), type_(status.type), told_(status) {}

  [[nodiscard]] std::uint64_t number() const { return number_; }
  [[nodiscard]] FileType type() const { return type_; }
  /// Its latest opening, if it is open.
  [[nodiscard]] std::optional<File> file() const;

  [[nodiscard]] bool has_writer() const;

  /// The reference is good until remove().
  Handle& add(const File& file, bool writes, std::uint64_t revision);
  void remove(const Handle& handle);

  /// The status that the kernel has.
  [[nodiscard]] Status told() const;
  void tell(const Status& status);
  void note_write(std::uint64_t end);
  /// A file that two nodes create at once ends with the id of the first to commit.
  void follow_merge();
  /// Whether a path with this status still leads here. A folder is known by its path alone.
  [[nodiscard]] bool is(const Status& status) const;

  /// Whether all the kernel's pages are of this revision. If not, the opening must drop them.
  bool keeps_pages_for(std::uint64_t revision);
  void note_read(const Handle& handle, std::uint64_t revision);
  void distrust_pages();

 private:
  friend class Inodes;

  const std::uint64_t number_;
  const FileType type_;

  mutable std::mutex mutex_;
  std::list<Handle> handles_;
  Status told_;
  std::uint64_t pages_revision_ = 0;
  bool are_older_pages_gone_ = false;

  // Guarded by the table's mutex. With no parent it is the root, or has lost its name.
  Inode* parent_ = nullptr;
  std::string name_;
  std::optional<std::string> replaced_at_;
  std::map<std::string, Inode*, std::less<>> children_;
  std::uint64_t lookups_ = 0;
  Instant looked_up_;
};

/// Thread-safe.
class Inodes {
 public:
  /// A name in a folder or, if that is empty, the inode itself.
  struct Name {
    Inode& inode;
    std::string_view name = {};
  };

  /// Paths that no other request renames or removes while this lives. A thread holds one at a time.
  class Hold {
   public:
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

    /// False if an inode has lost its name.
    [[nodiscard]] bool has_path() const { return !paths_.empty(); }
    /// Throws ESTALE if there is none.
    [[nodiscard]] const std::string& path(std::size_t index = 0) const;

   private:
    friend class Inodes;
    Hold(Inodes& table, std::initializer_list<Name> names, bool moves);
    [[nodiscard]] bool covers(const Hold& other) const;

    Inodes& table_;
    std::vector<std::string> paths_;
    bool moves_;
    std::list<const Hold*>::iterator place_;
  };

  explicit Inodes(const Status& root);

  /// Throws ESTALE for a number that the kernel has forgotten.
  [[nodiscard]] InodePtr at(std::uint64_t number) const;
  /// Null if the kernel does not know the name.
  [[nodiscard]] InodePtr find(const Name& name) const;

  [[nodiscard]] Hold hold(const Name& name) { return {*this, {name}, false}; }
  /// Waits until nobody else uses these paths, or any below them.
  [[nodiscard]] Hold hold_to_move(std::initializer_list<Name> names) {
    return {*this, names, true};
  }

  /// The path that it had when another file took its name. Otherwise throws ESTALE.
  [[nodiscard]] std::string replaced_at(const Inode& inode) const;
  /// Whether the kernel was told of this name so lately that it still trusts it.
  [[nodiscard]] bool is_trusted(const Name& name) const;

  /// Counts one lookup. If the name now leads to another file, that gets a new inode.
  InodePtr remember(const Name& name, const Status& status);
  void forget(std::uint64_t number, std::uint64_t lookups);
  void move(const Name& from, const Name& to);
  void remove(const Name& name);

 private:
  [[nodiscard]] static std::optional<std::string> path_of(const Name& name);
  static Inode* detach(const Name& name);
  static void attach(Inode& inode, const Name& name);

  mutable std::mutex mutex_;
  std::condition_variable released_;
  std::unordered_map<std::uint64_t, InodePtr> inodes_;
  std::uint64_t last_number_;
  std::list<const Hold*> holds_;
};

/// Ends a request with this errno, and logs nothing.
struct Refusal {
  int code;
};

}  // namespace railyard::fuse
