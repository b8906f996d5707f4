#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.hpp"  // IWYU pragma: export
#include "base/runtime.hpp"
#include "railyard/client.hpp"
#include "railyard/error.hpp"
#include "store/source.hpp"  // IWYU pragma: export

namespace railyard {

struct Attributes {
  static constexpr std::uint32_t unknown = ~0U;
  static constexpr std::int64_t unknown_time = INT64_MIN;

  std::uint32_t mode = unknown;  ///< Permission bits. Objects in S3 have none.
  std::uint32_t owner = unknown;
  std::uint32_t group = unknown;
  std::int64_t modified_ns = unknown_time;
  bool sparse = false;

  bool operator==(const Attributes&) const = default;
  static void fields(auto& self, auto& codec) {
    codec(self.mode, self.owner, self.group, self.modified_ns, self.sparse);
  }
};

struct ObjectInfo {
  std::string key;
  FileType type = FileType::file;
  Fingerprint fingerprint;
  Attributes attributes;
  std::string link_target;
  std::int64_t changed_ns = 0;  ///< A file's ctime.
  /// Empty unless the file has several names, for all of which it is the same on this node.
  std::string shared_inode;

  static void fields(auto& self, auto& codec) {
    codec(self.key, self.type, self.fingerprint, self.attributes, self.link_target, self.changed_ns,
          self.shared_inode);
  }
};

struct ArchiveSpec;

/// A file, folder or link to be written. A store ignores the properties that it cannot hold.
struct FileSpec {
  std::string key;
  FileType type = FileType::file;
  std::uint64_t size = 0;
  std::optional<Attributes> attributes;
  bool exact_mode = false;  ///< Otherwise the umask applies, and the owner keeps access.
  std::string link_target;
  bool read_only = false;  ///< A file gets no right to write, whatever its mode.
  std::string provenance;  ///< If not empty, stored as an extended attribute where possible.
  /// May be null. A store that holds metadata calls it as late as it can, when it may cost nothing.
  std::function<ObjectMetadata()> metadata;
  std::shared_ptr<const ArchiveSpec> archive;  ///< Null without --archive. Needs `attributes`.
};

/// The bytes of a file or of one part of it.
class Payload {
 public:
  virtual ~Payload() = default;

  [[nodiscard]] virtual std::uint64_t size() const = 0;
  /// The best size for one read(): a whole number of MiB.
  [[nodiscard]] virtual std::uint64_t window_bytes() const = 0;
  /// True if the bytes are all zeros that were never written.
  virtual bool is_hole() = 0;
  /// The CRC32C of the range that was read last, if read() computed it anyway.
  [[nodiscard]] virtual std::optional<std::uint32_t> last_checksum() const { return std::nullopt; }
  /// All the bytes, if they lie in memory, so that a writer needs no buffer of its own.
  [[nodiscard]] virtual std::optional<std::string_view> in_memory() const { return std::nullopt; }
  /// Returns only validated bytes, and the same ones each time. The range starts at a whole MiB and
  /// ends at one, or at the end.
  virtual void read(std::uint64_t offset, std::span<char> buffer) = 0;

  /// The best size for the window of stream(): a whole number of MiB.
  [[nodiscard]] virtual std::uint64_t stream_window_bytes() const { return window_bytes(); }
  /// Passes all the bytes through `window` to `sink`, validated as by read().
  virtual void stream(std::span<char> window, const WindowSink& sink);
};

struct Part {
  std::uint32_t index = 0;
  std::uint64_t offset = 0;
  /// Set if a rerun reads the part back before it trusts it. The part then need not be durable
  /// until its upload is finished.
  bool is_audited = false;
};

/// A group of writes that become durable together. Thread-safe, except for flush(). Until flush()
/// returns, each file is either as it was or whole; writes that are not flushed may be lost.
class Writer {
 public:
  virtual ~Writer() = default;

  /// Writes a file, folder or link, and makes the folders above it. Never writes through a link.
  virtual void put(const FileSpec& file, Payload& payload) = 0;
  /// For a file that already has the right bytes: sets its attributes, and has flush() make it
  /// durable.
  virtual void sync_existing(const FileSpec& file) = 0;
  /// Writes one part of an upload, and returns what finish_upload() needs to know of it. Any
  /// process may send any part, even twice.
  virtual std::string put_part(const FileSpec& file, std::string_view upload, Part part,
                               Payload& payload) = 0;
  virtual void flush() = 0;
};

/// What only a transfer asks of its destination: uploads in parts, and finding what an earlier run
/// wrote. A `transfer_id` is a short hexadecimal name for one transfer, by which its files are
/// recognised later. Thread-safe.
class TransferCalls {
 public:
  virtual ~TransferCalls() = default;

  /// Begins an upload in parts, and returns a handle that any process may use. The key is untouched
  /// until finish_upload().
  virtual std::string begin_upload(const FileSpec& file, std::string_view transfer_id) = 0;
  /// Makes the upload the file, durably. Throws TransferStateLost if the upload has gone without
  /// becoming the file.
  virtual void finish_upload(const FileSpec& file, std::string_view upload,
                             const std::vector<std::string>& parts,
                             std::string_view transfer_id) = 0;
  virtual void abort_upload(std::string_view key, std::string_view upload) = 0;
  /// Whether the file is still as the transfer with this id wrote it.
  virtual bool is_written(const FileSpec& file, std::string_view transfer_id) = 0;
  /// Whether the store has shown that it makes a fingerprint's tag from the MD5 of the bytes.
  virtual bool has_md5_tags() { return false; }
  /// For an upload that no longer exists: whether it was completed and is now the file.
  virtual bool upload_completed(const FileSpec& file, std::string_view /*upload*/,
                                std::string_view transfer_id) {
    return is_written(file, transfer_id);
  }
  /// The key that holds an upload's bytes until it is finished, if they can be read and changed
  /// there.
  [[nodiscard]] virtual std::optional<std::string> staging_key(std::string_view /*key*/,
                                                               std::string_view /*upload*/) const {
    return std::nullopt;
  }
  /// Sets a folder's attributes. Call it after the last write in the folder.
  virtual void set_dir_attributes(const FileSpec& /*folder*/) {}
  /// Removes from one folder the temporary files that killed writers of this transfer left.
  virtual void remove_temp_files(std::string_view /*folder*/, std::string_view /*transfer_id*/) {}
};

/// An unfinished upload or a temporary file has gone from the store, so the transfer must start
/// over.
class TransferStateLost : public Error {
 public:
  explicit TransferStateLost(std::string_view location);
};

class AtomicityTest;
class FileSystemCalls;

enum class Listing : std::uint8_t {
  folder,  ///< One level.
  tree,    ///< All below. S3 shows only the folders that have an object of their own.
  source,  ///< As `tree`, but a name that changes during the walk is ErrorKind::source_changed.
  source_by_links,  ///< As `source`, with links shown as their targets, if those exist.
  all_names         ///< As `tree`, with sockets, FIFOs and devices shown as empty files.
};

/// A folder of a file system, or a prefix of an S3 bucket. Keys are relative to that root, as in
/// base/path.hpp. Calls block and are thread-safe; transient faults have been retried by the time a
/// call throws.
class Store : public Source {
 public:
  /// Returns false to end the listing.
  using Visitor = std::function<bool(const ObjectInfo&)>;

  /// Returns nothing if the store can hold this key, and otherwise the reason why it cannot.
  [[nodiscard]] virtual std::optional<std::string> validate_key(std::string_view key) const = 0;

  /// Describes an object. Returns nothing only if the object is provably absent.
  virtual std::optional<ObjectInfo> stat(std::string_view key, bool follow_link) = 0;
  /// Visits what is in a folder, in byte order of keys. An absent folder is an empty one.
  virtual void list(std::string_view folder, Listing listing, const Visitor& visit) = 0;
  /// As list(), in any order, and perhaps with repeats. An S3 server's order is known only at the
  /// last page, so use this to stop early.
  virtual void list_unsorted(std::string_view folder, Listing listing, const Visitor& visit) {
    list(folder, listing, visit);
  }
  /// Reads a whole object of at most max_frame_bytes. Returns nothing only if the object is
  /// provably absent.
  virtual std::optional<std::string> get(std::string_view key) = 0;

  /// Create-if-absent, the store's one atomic step: the object appears whole and durable, or the
  /// call returns false because the key exists. The key must be the only one in its folder. If a
  /// reply was lost, this very call may have created the object although it returns false; after an
  /// exception it may have done so, or still may. Read the object back to find out.
  virtual bool create(std::string_view key, std::string_view bytes) = 0;
  /// Replaces an object whole, without syncing it. A crash may lose it or leave it empty.
  virtual void put_unsynced(std::string_view key, std::string_view bytes) = 0;

  virtual std::unique_ptr<Writer> writer(std::string_view transfer_id) = 0;
  /// Removes files, links and empty folders, in order. Absent ones are no error.
  virtual void remove(const std::vector<std::string>& keys) = 0;

  virtual TransferCalls& transfer_calls() = 0;
  /// The stores that hold the data of a container in this store, indexed by target number: this
  /// store, and then its pool's targets.
  virtual std::vector<Store*> with_targets() { return {this}; }
  /// Begins, in the background, whatever the first write would wait for. Errors are left to that
  /// write. The result may be null.
  [[nodiscard]] virtual std::unique_ptr<Runtime::Task> prepare_writes() { return nullptr; }
  /// Null if create() needs no test.
  virtual AtomicityTest* atomicity_test() { return nullptr; }
  /// Null unless the store is a folder of a real file system.
  virtual FileSystemCalls* file_system_calls() { return nullptr; }
};

/// Stores by their target number.
using Stores = std::vector<Store*>;

/// Reads a small object and passes it to `check`. Returns false if the object is provably absent.
/// If `check` throws ErrorKind::damaged or ErrorKind::unsupported, the object is read once more,
/// since it may have been corrupted in transit.
bool get_checked(Store& store, std::string_view key,
                 const std::function<void(const std::string&)>& check);

/// Writes small objects and returns once they are durable.
void put_durably(Store& store, const std::vector<std::pair<std::string, std::string>>& objects,
                 std::string_view transfer_id = "0");

/// Runs independent steps at once, so that they cost one wait for the store. If the store takes one
/// request at a time, they run in order. Throws the first error, once all begun steps have ended.
void run_together(const Store& store, const std::vector<std::function<void()>>& steps);

void require_folder_or_nothing(Store& store);

bool is_empty_folder(Store& store, std::string_view folder);
std::vector<std::string> folders_in(Store& store, std::string_view folder);

/// Removes a folder and all below it, but never what a link points to.
void remove_tree(Store& store, std::string_view folder, const Store::Visitor& before_each = {});

/// Removes a folder unless something is in it.
void remove_if_empty(Store& store, const std::string& folder);

[[noreturn]] void fail_changed(std::string_view location);

/// False if the same transfer could never succeed, so that its work is not worth keeping.
bool can_resume_after(const Error& error);

/// How many times a transfer may start over before it fails.
inline constexpr int max_fresh_starts = 2;

}  // namespace railyard
