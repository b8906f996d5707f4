#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "railyard/error.hpp"
#include "railyard/export.hpp"
#include "railyard/monitor.hpp"
#include "railyard/network.hpp"
#include "railyard/settings.hpp"

namespace railyard {

using Timestamp = std::chrono::sys_time<std::chrono::nanoseconds>;

enum class FileType : std::uint8_t { file, folder, link };

struct FileInfo {
  std::string path;  ///< Below the location that was listed. Bytes, not always UTF-8.
  FileType type = FileType::file;
  std::uint64_t bytes = 0;
  std::optional<Timestamp> modified;
  std::string link_target;
};

using AttributeMap = std::map<std::string, std::string>;

struct Version {
  std::string name;
  std::string kind;            ///< "checkpoint", "output", "snapshot" or "edit".
  std::uint64_t sequence = 0;  ///< Taken when it began; the highest is the newest.
  std::uint64_t files = 0;     ///< Regular files.
  std::uint64_t bytes = 0;
  Timestamp committed;
  std::string folder;  ///< Where its files lie, below the container; empty unless all are plain.
  std::string oclass;  ///< The object class that it was saved in. Edits have the container's.
  bool pack = false;
  bool incremental = false;
  std::uint64_t own_bytes = 0;  ///< What its own save stored. The rest is shared, or from edits.
  std::string made_from;        ///< The version that a snapshot or a rollback was made from.
  AttributeMap attributes;
};

struct Summary {
  std::string version;  ///< The version saved or restored, if any.
  Progress totals;
  double seconds = 0;
  std::uint64_t deleted = 0;  ///< The files and links that a copy's `delete_extra` removed.
};

struct WorkerInfo {
  std::uint32_t rank = 0;
  std::string node;
  /// The worker's last heartbeat, by the store's clock. Known for crews and flushes.
  std::optional<Timestamp> last_seen;
};

/// A save that has been begun, and neither committed nor cancelled.
struct TransferInfo {
  std::string id;
  std::string name;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t done_bytes = 0;
  Timestamp begun;
  std::vector<WorkerInfo> workers;  ///< Those of the save's latest launch.
  bool is_flush = false;            ///< It is of a job's dataset, by that job or by a scavenge.
};

/// Who takes part in a call. Workers find each other through the store, by the settings "rank" and
/// "size" or the launcher's variables, and all return or throw alike.
enum class Sharing : std::uint8_t {
  alone,
  collective,  ///< Every rank makes the same call, on the same source and destination.
  node_local,  ///< Like `collective`, but the folder to save or restore is each node's own.
};

/// What a save does about symbolic links that lead out of its folder.
enum class OutsideLinks : std::uint8_t {
  refuse,  ///< The save fails, since the version would lack what the links lead to.
  follow,  ///< Saves what each link leads to in its place, even for links that stay inside.
  keep,    ///< Saves the links as links.
};

struct SaveOptions {
  std::string name;      ///< If empty, "save-" and the version's sequence.
  bool replace = false;  ///< Take the name from a version that has it.
  Sharing sharing = Sharing::alone;
  std::string oclass;        ///< "S1", "SX", "RP_n" or "EC_kPp"; if empty, the container's.
  bool pack = false;         ///< Small files share objects, even if the container's do not.
  bool allow_empty = false;  ///< Otherwise a folder whose files hold no bytes is refused.
  OutsideLinks outside_links = OutsideLinks::refuse;
  /// Share the blocks that the version before has at the same place, and send only the rest.
  bool incremental = false;
  AttributeMap attributes;  ///< Text, 16 KiB in all.
  /// Also record ACLs, extended attributes and hard links. Owners are always recorded.
  bool archive = false;
  std::vector<std::string> include;  ///< As in CopyOptions.
  std::vector<std::string> exclude;
};

/// A file of a version, as bytes in the caller's memory.
struct NamedBuffer {
  std::string path;  ///< In the version, such as "model/layer-0".
  std::string_view bytes;
};

/// A range of a file, and the caller's memory that it is read into.
struct ReadRange {
  std::string path;  ///< In the version or the folder.
  std::uint64_t offset = 0;
  std::span<char> buffer;  ///< Its size is the range's length.
};

/// What a restore does about files in its folder that are from another version of the container,
/// and that the restored version lacks.
enum class StaleFiles : std::uint8_t { refuse, remove, keep };

struct RestoreOptions {
  std::string name;                  ///< If empty, the newest version.
  std::vector<std::string> include;  ///< Globs for paths, or for folders above them.
  bool if_exists = false;            ///< Succeed, naming no version, if there has never been one.
  Sharing sharing = Sharing::alone;
  StaleFiles stale_files = StaleFiles::refuse;
  /// Replace each file as it arrives. This needs no room for both versions, but a failure leaves a
  /// mix of them, under a marker, until the same call succeeds.
  bool in_place = false;
  /// Also restore owners, ACLs, extended attributes and hard links. What the folder or the user's
  /// rights do not allow is a notice, and no error.
  bool archive = false;
};

struct VerifyOptions {
  std::string name;  ///< If empty, every version.
  /// Rebuild what a pool has lost. A disabled target that is there but empty is put back in
  /// service. If the newest records are lost for good, go back to the last whole one.
  bool repair = false;
  /// With `repair`: a target's location or number, and the location that is to take its place.
  std::vector<std::pair<std::string, std::string>> replacements;
};

struct Damage {
  std::string version;  ///< Empty for a mirror of the log or of the list of versions.
  std::string path;     ///< Empty if the version's index is what is damaged.
  std::string cause;
  bool repairable = false;  ///< A copy or a fragment is lost, but others make up for it.
};

struct Verification {
  std::vector<std::string> versions;
  std::vector<Damage> damage;  ///< The first 1,000.
  std::uint64_t damage_count = 0;
  Progress totals;
  double seconds = 0;
  std::uint64_t repaired_count = 0;  ///< Copies, fragments, shards and records rebuilt.
  std::string log_loss;  ///< What was lost, if a repair had to go back to an earlier record.
};

struct CancelOptions {
  bool dry_run = false;
};

struct ScavengeOptions {
  bool dry_run = false;
  bool clean = false;  ///< Afterwards, remove from the cache what is safe in the container.
};

/// What a scavenge found in its cache, and what became of it.
struct ScavengedDataset {
  enum class Fate : std::uint8_t {
    saved,
    saved_before,
    would_save,  ///< In a dry run.
    not_needed,  ///< A checkpoint that is not needed, as a restart would use another.
    incomplete,  ///< Files are missing that parity cannot rebuild.
  };

  std::string name;
  std::string kind;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  Fate fate = Fate::saved;
  std::string missing_ranks;  ///< Such as "0-3,7".
  std::string rebuilt_ranks;  ///< Those that this worker helped to rebuild from parity.
  bool cleaned = false;       ///< Removed from the cache or, in a dry run, would be.
  std::string id;             ///< The same for all workers. A name may come again; this does not.
  /// The ranks of `rebuilt_ranks`, in rising order. That text is for people, and may be cut short.
  std::vector<std::uint32_t> rebuilt;
};

struct Scavenging {
  std::vector<ScavengedDataset> datasets;  ///< Oldest first.
  Progress totals;
  double seconds = 0;
};

/// Combines what the workers of one scavenge returned. Lists each dataset once, with the fate that
/// holds for the whole job. The totals count the datasets that were, or would be, saved, and the
/// bytes that all workers moved. `seconds` is left at 0.
RAILYARD_API Scavenging merge_scavengings(const std::vector<Scavenging>& workers);

/// When the jobs that checkpoint into a container are to stop. Any one condition is enough.
struct Halt {
  bool now = false;
  std::optional<std::uint32_t> checkpoints;  ///< How many more may be completed.
  std::optional<Timestamp> after;
  /// Stop ahead of this time by `margin`, or else by the job's own `halt_margin`.
  std::optional<Timestamp> before;
  std::optional<std::chrono::seconds> margin;

  [[nodiscard]] bool is_due(Timestamp time, std::chrono::seconds own_margin) const {
    return now || checkpoints == 0U || (after && time >= *after) ||
           (before && time >= *before - margin.value_or(own_margin));
  }
  bool operator==(const Halt&) const = default;
};

/// One thing that a copy would do to its destination.
struct CopyChange {
  enum class Action : std::uint8_t { copy, remove };

  Action action = Action::copy;
  FileInfo file;  ///< Its path is below the folder that the copies land in.
};

struct CopyOptions {
  bool recursive = false;
  Sharing sharing = Sharing::alone;  ///< Not node_local.
  bool archive = false;              ///< As in RestoreOptions. It does not imply `recursive`.
  /// Globs. One with no slash matches a name at any depth, and any other a path from the top. All
  /// that is in a folder which matches does so too. If `include` is not empty, only what matches it
  /// is copied. What matches `exclude` never is.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  /// Once all has been copied, remove from each folder's copy what its source lacks.
  bool delete_extra = false;
  /// Change nothing, but call `on_change` on the calling thread, and return what the copy would.
  bool dry_run = false;
  std::function<void(const CopyChange&)> on_change;
};

/// A file or a folder that a copy could not read, name or remove.
struct CopyFailure {
  std::string location;
  ErrorKind kind = ErrorKind::failed;
  std::string message;  ///< As an Error's.
};

/// Thrown by a copy that has done all but some files. Its kind is that of the first failure.
class RAILYARD_API IncompleteCopy : public Error {
 public:
  struct Report {
    Summary summary;
    std::vector<CopyFailure> failures;  ///< The first 100,000.
    std::uint64_t failure_count = 0;
  };

  IncompleteCopy(const Error& error, Report report)
      : Error(error), report_(std::make_shared<const Report>(std::move(report))) {}

  [[nodiscard]] const Report& report() const noexcept { return *report_; }

 private:
  std::shared_ptr<const Report> report_;
};

struct FilePair {
  std::string source;
  std::string destination;  ///< The file's own name, never a folder to put it in.
};

struct CopyEachOptions {
  bool keep_attributes = true;  ///< Otherwise modes follow the umask, and times are the copy's.
  /// Copies nothing, but frees what an unfinished copy of the same pairs holds. Files that it has
  /// finished stay. The sources need not exist any more.
  bool abandon = false;
};

struct ListOptions {
  bool recursive = false;
};

struct RemoveOptions {
  bool recursive = false;
  bool dry_run = false;
};

/// Moves data between locations, each a path or "s3://bucket/prefix".
///
/// Calls block, may be made from many threads at once, and throw Error. A transfer that was
/// cancelled, failed or was killed resumes when the same call is made again. All clients of a
/// process share one memory budget, and those with the same network settings share connections
/// and health. A forked child may go on using a client, but not the calls that were under way.
class RAILYARD_API Client {
 public:
  /// Receives warnings and changes of health, one line each, from any thread.
  using NoticeHandler = std::function<void(std::string_view)>;
  using FileVisitor = std::function<void(const FileInfo&)>;
  using ByteSink = std::function<void(std::string_view)>;
  /// Fills the start of the buffer, and returns how many bytes that is: 0 only at the end.
  using ByteSource = std::function<std::size_t(std::span<char>)>;

  /// Checks the settings; touches no store. Notices go to standard error if there is no handler.
  explicit Client(Settings settings = {}, NoticeHandler on_notice = {});

  /// Commits a folder as a version, making the container if need be. The version is whole and
  /// durable on return; after an error other than outcome_unknown it is absent.
  Summary save(std::string_view folder, std::string_view container, const SaveOptions& options = {},
               const Monitor& monitor = {}) const;

  /// Fills the buffers from plain files or objects below `folder`, with many requests at once. A
  /// range with an empty path is of `folder` itself, which is then a file. A file that changes
  /// meanwhile gives ErrorKind::source_changed. The buffers must not overlap.
  Summary read_ranges(std::string_view folder, const std::vector<ReadRange>& ranges,
                      const Monitor& monitor = {}) const;

  /// Like save(), for files that are in memory. The bytes must not change until it returns; if they
  /// do, it throws ErrorKind::source_changed. `sharing` must be `alone`. It never resumes:
  /// what an outage or a kill leaves is freed by a later prune, or by cancel_transfer().
  Summary save_buffers(const std::vector<NamedBuffer>& files, std::string_view container,
                       const SaveOptions& options = {}, const Monitor& monitor = {}) const;

  /// Writes a version's files, checked, into a folder. They get their names only when all have
  /// arrived. Files that are from no version of the container are left alone.
  Summary restore(std::string_view container, std::string_view folder,
                  const RestoreOptions& options = {}, const Monitor& monitor = {}) const;

  /// Oldest first.
  [[nodiscard]] std::vector<Version> versions(std::string_view container,
                                              const Monitor& monitor = {}) const;

  /// Reads every byte that the versions need. Damage to them is returned, not thrown.
  [[nodiscard]] Verification verify(std::string_view container, const VerifyOptions& options = {},
                                    const Monitor& monitor = {}) const;

  /// The unfinished saves, oldest first.
  [[nodiscard]] std::vector<TransferInfo> transfers(std::string_view container,
                                                    const Monitor& monitor = {}) const;

  /// Stops a save, wherever its workers are, and frees what it held. The id may be cut short.
  TransferInfo cancel_transfer(std::string_view container, std::string_view id,
                               const CancelOptions& options = {},
                               const Monitor& monitor = {}) const;

  /// Saves a dead job's unflushed datasets from a cache to the container. Any number of workers may
  /// make this call together. It waits for a missing node for as long as the setting "wait" says.
  /// An incomplete dataset is returned, not thrown.
  Scavenging scavenge(std::string_view cache, std::string_view container,
                      const ScavengeOptions& options = {}, const Monitor& monitor = {}) const;

  /// The conditions hold for every job, until they are replaced. Halt{} clears them.
  void set_halt(std::string_view container, const Halt& halt, const Monitor& monitor = {}) const;
  [[nodiscard]] Halt halt(std::string_view container, const Monitor& monitor = {}) const;

  /// Copies plain files and objects. One folder's contents land at the destination itself;
  /// several sources land below it, by their names. If some files of many cannot be read or named,
  /// it copies the rest and throws IncompleteCopy. In a crew one worker throws that, and the others
  /// a plain Error.
  Summary copy(const std::vector<std::string>& sources, std::string_view destination,
               const CopyOptions& options = {}, const Monitor& monitor = {}) const;

  /// Copies each file to its own destination, in any stores, making the folders above it. Any
  /// number of processes may copy different files into one folder at once.
  Summary copy_each(const std::vector<FilePair>& pairs, const CopyEachOptions& options = {},
                    const Monitor& monitor = {}) const;

  /// Visits a file, or what is in a folder, in byte order, on the calling thread.
  void list(std::string_view location, const FileVisitor& visit, const ListOptions& options = {},
            const Monitor& monitor = {}) const;

  /// Hands a file's bytes to the sink in order, on the calling thread, fetching ahead.
  void read(std::string_view location, const ByteSink& sink, const Monitor& monitor = {}) const;

  /// Writes a stream of any length as one file, calling `source` on the calling thread. The file
  /// appears whole or, if `source` throws or the call fails, not at all. It never resumes.
  Summary write(std::string_view location, const ByteSource& source,
                const Monitor& monitor = {}) const;

  /// Removes a file or a folder. The visitor, which may be empty, sees each file that goes.
  Summary remove(std::string_view location, const FileVisitor& visit = {},
                 const RemoveOptions& options = {}, const Monitor& monitor = {}) const;

  /// The store may be empty; it matters only where AWS's own endpoints are used.
  [[nodiscard]] NetworkView show_network(std::string_view store = {}) const;

  /// Measures every path to an S3 store, or tries what a folder's file system can do. It removes
  /// the scratch objects that it writes.
  [[nodiscard]] NetworkCheck check_network(std::string_view store,
                                           const Monitor& monitor = {}) const;

 private:
  friend class Call;
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace railyard
