#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "railyard/client.hpp"
#include "railyard/error.hpp"
#include "railyard/group.hpp"

namespace railyard {
namespace internal {
struct Access;
}

/// An error that has a POSIX errno.
class RAILYARD_API FileError : public Error {
 public:
  FileError(ErrorKind kind, const std::string& message, int code)
      : Error(kind, message), code_(code) {}

  [[nodiscard]] int code() const noexcept { return code_; }

 private:
  int code_;
};

/// The errno that stands for any error of the library.
RAILYARD_API int errno_of(const Error& error);

enum class CommitPolicy : std::uint8_t {
  /// close() and sync() commit their file. A new name, and any other change of names or attributes,
  /// commits itself.
  on_close,
  /// Like `on_close`, but only sync() waits. Other commits follow within about a second.
  write_back,
  on_request,  ///< Only FileSystem::commit() commits. Without it, nothing is kept.
};

struct FileSystemOptions {
  std::string version;  ///< A version to open, read-only. If empty, the newest tree, as it changes.
  bool read_only = false;
  /// Make the container if there is none, unless it is only to be read. A place that holds other
  /// data is refused, with ErrorKind::conflict.
  bool create = true;
  CommitPolicy commits = CommitPolicy::on_close;
  std::string staging;  ///< A local folder; TMPDIR by default. What is staged has no name there.
  std::uint64_t staging_bytes = 256 << 20;  ///< Past this, writes wait for uploads.
  /// Others may take this connection's locks once it has given no sign of life for so long.
  std::chrono::milliseconds lock_timeout{20'000};
};

struct Status {
  FileType type = FileType::file;
  std::uint64_t id = 0;  ///< Survives renames, and is the same on every node.
  std::uint64_t bytes = 0;
  std::uint32_t mode = 0;  ///< Permission bits. They are kept, not enforced.
  std::uint32_t owner = 0;
  std::uint32_t group = 0;
  Timestamp modified;
  Timestamp changed;  ///< Moves with every change, of content or of attributes.
  std::string link_target;
  Timestamp accessed;  ///< It can be set, but reading does not move it.
  /// As st_nlink. For a folder it is 1 in a listing, and if it has too many entries to count.
  std::uint32_t links = 1;
  /// For a FIFO, a socket or a device: S_IFIFO and so on. Its type is then FileType::file.
  std::uint32_t special = 0;
  std::uint64_t device = 0;
};

/// A lock as fcntl(2) takes it.
struct LockOptions {
  bool exclusive = true;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;  ///< 0 for all from `offset` on, however far the file grows.
  /// As flock(2) takes it instead: for the whole file, and with no effect on locks of the other
  /// kind.
  bool flock = false;
};

/// The room in a pool that has a quota.
struct QuotaSpace {
  std::uint64_t quota_bytes = 0;
  std::uint64_t free_bytes = 0;
};

struct FolderEntry {
  std::string name;
  Status status;
};

/// An unset field stays as it is. A new entry gets the default mode, the process's user and group,
/// and the current time.
struct StatusChange {
  std::optional<std::uint32_t> mode;
  std::optional<std::uint32_t> owner;
  std::optional<std::uint32_t> group;
  std::optional<Timestamp> modified;
  std::optional<Timestamp> accessed;
};

/// An open file. Thread-safe; copies refer to the same handle. It outlives a rename or a removal.
/// If the last copy is destroyed without close(), its writes wait for the next commit; unless
/// commits are on request, that comes at the latest when the connection ends.
class RAILYARD_API File {
 public:
  struct State;

  /// Fills the buffer unless the file ends first, and returns the count.
  std::size_t read(std::uint64_t offset, std::span<char> buffer) const;
  std::size_t read(std::uint64_t offset, std::span<const std::span<char>> buffers) const;
  void write(std::uint64_t offset, std::string_view bytes) const;
  void write(std::uint64_t offset, std::span<const std::string_view> pieces) const;
  /// Atomic among all nodes. Returns the offset that the bytes have here and now: appends that
  /// other nodes commit sooner come before them.
  std::uint64_t append(std::string_view bytes) const;
  void truncate(std::uint64_t bytes) const;

  [[nodiscard]] Status status() const;
  void change_status(const StatusChange& change) const;

  /// Waits until no other File, on any node, has a lock that conflicts. The file then shows all
  /// that has been committed. A lock replaces those that this File has on the same bytes.
  void lock(const LockOptions& options = {}) const;
  /// Returns false instead of waiting for a holder that lives.
  [[nodiscard]] bool try_lock(const LockOptions& options = {}) const;
  /// Commits as sync() does, and then releases the bytes. close() releases all.
  void unlock(const LockOptions& options = {}) const;

  /// Commits the file's writes or, if commits are on request, uploads them.
  void sync() const;
  /// Does what close() does, but leaves the file open.
  void flush() const;
  void close() const;

 private:
  friend class FileSystem;
  friend struct internal::Access;
  explicit File(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// A container as a tree of files. Paths start at its root, with or without a slash; symbolic links
/// are kept, and never followed. Thread-safe; copies refer to the same connection. In a forked
/// child it connects anew and opens its files again by name, without what the parent has not
/// committed.
///
/// open() and list() see all that was committed before them, on any node. status() may be a second
/// behind, but never says that a committed file is missing. docs/reference/files.md has the whole
/// contract.
class RAILYARD_API FileSystem {
 public:
  struct State;

  explicit FileSystem(std::string_view container, const FileSystemOptions& options = {},
                      Settings settings = {}, Client::NoticeHandler on_notice = {});

  /// `flags` are open(2)'s: O_RDONLY, O_WRONLY or O_RDWR, with O_CREAT, O_EXCL and O_TRUNC.
  [[nodiscard]] File open(std::string_view path, int flags, const StatusChange& if_new = {}) const;

  /// Returns nullopt if the path does not exist.
  [[nodiscard]] std::optional<Status> status(std::string_view path) const;
  /// Up to `most` entries, in a fixed order. To go on, pass the last one as `after`.
  [[nodiscard]] std::vector<FolderEntry> list(std::string_view folder,
                                              const FolderEntry* after = nullptr,
                                              std::size_t most = SIZE_MAX) const;

  void make_folder(std::string_view path, const StatusChange& status = {}) const;
  void make_link(std::string_view path, std::string_view target,
                 const StatusChange& status = {}) const;
  /// As link(2). A file may have up to 127 names.
  void make_hard_link(std::string_view from, std::string_view to) const;
  /// As mknod(2), with S_IFIFO, S_IFSOCK, S_IFCHR or S_IFBLK. Only a mount can open the result.
  void make_special(std::string_view path, std::uint32_t type, std::uint64_t device = 0,
                    const StatusChange& status = {}) const;
  /// As rename(2). Copies no data.
  void rename(std::string_view from, std::string_view to, bool replace = true) const;
  void remove_file(std::string_view path) const;
  void remove_folder(std::string_view path) const;
  void change_status(std::string_view path, const StatusChange& change) const;

  [[nodiscard]] std::map<std::string, std::string> attributes(std::string_view path) const;
  /// With no value, removes the attribute.
  void set_attribute(std::string_view path, std::string_view name,
                     std::optional<std::string_view> value) const;

  /// Nothing unless the container is in a pool that has a quota.
  [[nodiscard]] std::optional<QuotaSpace> space() const;

  /// Commits every change so far, those of open files too, at once. After an error they are still
  /// pending. With CommitPolicy::on_request, changes that are pending when the last copy and the
  /// last File are destroyed are lost.
  void commit() const;
  /// Collective: one commit of all the ranks' changes, with the same result on all. Afterwards each
  /// rank's open files show the others' writes.
  void commit(std::shared_ptr<Group> group) const;

 private:
  friend struct internal::Access;
  std::shared_ptr<State> state_;
};

}  // namespace railyard
