#include "fs/internal.hpp"

#include <sys/stat.h>

#include <fstream>

#include "api/connection.hpp"
#include "container/ops/version_guard.hpp"
#include "data/extents.hpp"
#include "fs/group_file.hpp"
#include "store/posix/posix_store.hpp"

namespace railyard::internal {
namespace {

constexpr std::uint64_t max_map_bytes = gib;
constexpr std::string_view map_name = "a file's map";

// The boot id is the same for all processes of one running kernel.
std::string read_boot_id() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

}  // namespace

struct Access {
  static File::State& of(const File& file) { return *file.state_; }
  static FileSystem::State& of(const FileSystem& files) { return *files.state_; }
};

Resolved resolve(std::string_view location) {
  const Location file = Location::parse(location);
  if (file.bucket || !posix::is_on_local_disk(file.parent().text())) return {file.text()};
  struct stat status{};
  Location folder = file.parent();
  while (::stat(folder.text().c_str(), &status) != 0 && !folder.is_root()) folder = folder.parent();
  static const std::string boot_id = read_boot_id();
  return {file.text(), fmt::format("{}:{}", boot_id, status.st_dev)};
}

void require_outside_versions(std::string_view folder) {
  const ConnectionParams params(folder, {}, {});
  ProgressCounters counters;
  EngineHandle engine(params.config, counters, {}, notifier(params.config, params.on_notice));
  refuse_changing_versions(engine, params.location);
}

std::uint64_t revision(const File& file) {
  auto& own = Access::of(file).open();
  return own.session.revision(own.node);
}

std::uint64_t catch_up(const File& file, Instant since) {
  auto& own = Access::of(file).open();
  return own.session.outside_changes(own.node, since);
}

std::uint64_t outside_changes(const File& file) {
  auto& own = Access::of(file).open();
  return own.session.outside_changes(own.node);
}

void commit_only_if_unchanged(const File& file) {
  Access::of(file).open().session.commit_only_if_unchanged(Access::of(file).path);
}

void commit_unless_conflicting(const FileSystem& files) {
  Access::of(files).session().refuse_conflicts();
  files.commit();
}

void give_name(const File& file) {
  auto& own = Access::of(file).open(O_RDONLY);
  own.session.give_name(own.node);
}

std::optional<OwnedLock> lock(const File& file, const OwnedLock& wanted, Locking how,
                              const std::function<bool()>& is_interrupted) {
  auto& own = Access::of(file).open();
  return own.session.lock(own.node, wanted, how, is_interrupted);
}

void unlock(const File& file, const OwnedLock& span) {
  auto& own = Access::of(file).open();
  own.session.unlock(own.node, span);
}

void release_locks(const File& file, const void* handle) {
  auto& own = Access::of(file).open();
  if (own.session.drop_locks(own.node, handle)) own.session.finish_unlocking(own.node);
}

bool is_fenced(const File& file) { return Access::of(file).open().node->is_fenced; }

std::uint64_t fences(const FileSystem& files) { return Access::of(files).session().fences(); }

void collect_garbage(const FileSystem& files) { Access::of(files).session().collect_now(); }

void flush_log(const FileSystem& files) {
  Access::of(files).session().context().log.flush_traffic();
}

std::unique_ptr<GroupFile> open_in_group(const File& file, std::shared_ptr<Group> group,
                                         GroupFileOptions options) {
  auto& own = Access::of(file).open();
  return fs::open_in_group(own.session, own.node, std::move(group), std::move(options));
}

std::shared_ptr<void> before_write(const File& file, Range range, const void* handle) {
  auto& own = Access::of(file).open(O_RDONLY);
  return own.session.before_write(own.node, range, handle);
}

void before_read(const File& file, Range range, const void* handle) {
  auto& own = Access::of(file).open();
  own.session.before_read(own.node, range, handle);
}

void recall_tokens(const File& file) {
  auto& own = Access::of(file).open();
  own.session.recall_tokens(own.node);
}

WriteSharing sharing_of(const File& file) {
  auto& own = Access::of(file).open();
  return own.session.sharing_of(*own.node);
}

WriteLease acquire(const File& file, std::uint64_t offset, const void* token_handle) {
  auto& own = Access::of(file).open(O_RDONLY);
  const std::uint64_t bytes = fs::Staging::slot_bytes - offset % fs::Staging::slot_bytes;
  std::shared_ptr<void> permit;
  if (token_handle != nullptr) {
    permit = own.session.permit_for(*own.node, {offset, offset + bytes}, token_handle);
    if (!permit) return {};
  }
  const auto chunk = own.session.acquire_chunk(own.node, offset);
  const WriteLease lease{offset, bytes, chunk->descriptor(), chunk->staging_offset_of(offset)};
  const std::lock_guard lock(own.mutex);
  own.leases[lease.staging_offset] = {chunk, permit};
  return lease;
}

void release(const File& file, const WriteLease& lease, std::uint64_t written) {
  auto& own = Access::of(file).open(O_RDONLY);
  std::unique_lock lock(own.mutex);
  const auto leased = own.leases.extract(lease.staging_offset);
  lock.unlock();
  if (!leased || written > lease.bytes)
    fs::refuse(EINVAL, "release a write lease of", Access::of(file).path);
  own.session.adopt_chunk(own.node, leased.mapped().chunk, lease.offset, written);
}

ExtentMap map_of(const File& file, std::uint64_t offset, std::size_t max_text_bytes) {
  std::ignore = file.status();
  fs::Inode& node = *Access::of(file).open(O_WRONLY).node;
  std::unique_lock lock(node.mutex);
  const fs::FileData::ReadPlan reading = node.data.plan_read(offset, max_map_bytes);
  lock.unlock();

  std::uint64_t end = offset + reading.bytes;
  for (const auto& staged : reading.staged) end = std::min(end, staged.ranges.begin()->first);
  std::vector<Extent> extents;
  std::size_t text_bytes = sizeof(std::uint64_t);
  for (Extent& extent : slice_extents(reading.stored, offset, end)) {
    text_bytes += encode(extent).size();
    if (text_bytes > max_text_bytes) {
      end = extent.file_offset;
      break;
    }
    extents.push_back(std::move(extent));
  }
  return {end - offset, encode(extents)};
}

struct MapReader::State {
  struct Reading : StoreConnection {
    explicit Reading(const ConnectionParams& params)
        : StoreConnection(params), blocks(*store, params.config.memory_bytes, engine.context()) {}
    Reading(const Reading&) = delete;
    ~Reading() { stop.request_stop(); }

    fs::BlockCache blocks;
    /// Guards the cursors' read patterns. It is per process, so a forked child never finds it
    /// locked.
    std::mutex mutex;
  };

  explicit State(ConnectionParams where)
      : params(std::move(where)), reading([this] { return std::make_unique<Reading>(params); }) {}

  ConnectionParams params;
  PerProcess<Reading> reading;
};

struct MapReader::Cursor::Position {
  std::vector<Extent> extents;
  fs::ReadPattern pattern;
};

MapReader::MapReader(std::string_view container, Settings settings, Client::NoticeHandler on_notice)
    : state_(std::make_shared<State>(
          ConnectionParams(container, std::move(settings), std::move(on_notice)))) {}

MapReader::Cursor MapReader::open(std::string_view map_text) const {
  Cursor cursor;
  cursor.reader_ = state_;
  cursor.position_ = std::make_shared<Cursor::Position>(
      Cursor::Position{decode<std::vector<Extent>>(map_text, map_name)});
  IndexEntry file;
  file.entry.path = "map";
  file.entry.size = INT64_MAX;
  file.extents = cursor.position_->extents;
  validate(file, map_name);
  return cursor;
}

void MapReader::Cursor::read(std::uint64_t offset, std::span<char> buffer) const {
  State::Reading& own = reader_->reading.get();
  std::unique_lock lock(own.mutex);
  const auto [from, to] =
      position_->pattern.record_read(offset, buffer.size(), own.blocks.max_ahead_bytes());
  lock.unlock();
  own.blocks.fetch_ahead(slice_extents(position_->extents, from, to));
  own.blocks.read(slice_extents(position_->extents, offset, offset + buffer.size()), offset,
                  buffer);
}

}  // namespace railyard::internal
