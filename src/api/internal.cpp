#include "fs/internal.hpp"

#include <sys/stat.h>

#include <fstream>

#include "api/connection.hpp"
#include "api/version_guard.hpp"
#include "data/extents.hpp"
#include "store/posix/posix_store.hpp"

namespace railyard::internal {
namespace {

constexpr std::uint64_t longest_map_bytes = gib;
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
  const Approach approach(folder, {}, {});
  Tally tally;
  EngineUse engine(approach.config, tally, {}, notifier(approach.config, approach.on_notice));
  refuse_changing_versions(engine, approach.location);
}

std::uint64_t revision(const File& file) {
  auto& own = Access::of(file).open();
  return own.volume.revision(own.node);
}

void withdraw(const File& file, std::span<const Range> ranges) {
  auto& own = Access::of(file).open(O_RDONLY);
  own.volume.withdraw(own.node, ranges);
}

Loan lend(const File& file, std::uint64_t offset) {
  auto& own = Access::of(file).open(O_RDONLY);
  const auto chunk = own.volume.lend(own.node, offset);
  const Loan loan{offset, fs::Staging::slot_bytes - offset % fs::Staging::slot_bytes,
                  chunk->descriptor(), chunk->place_of(offset)};
  const std::lock_guard lock(own.mutex);
  own.loans[loan.staging_offset] = chunk;
  return loan;
}

void settle(const File& file, const Loan& loan, std::uint64_t written) {
  auto& own = Access::of(file).open(O_RDONLY);
  std::unique_lock lock(own.mutex);
  const auto lent = own.loans.extract(loan.staging_offset);
  lock.unlock();
  if (!lent || written > loan.bytes) fs::refuse(EINVAL, "settle a loan of", Access::of(file).path);
  own.volume.adopt(own.node, lent.mapped(), loan.offset, written);
}

Map map_of(const File& file, std::uint64_t offset, std::size_t most_text_bytes) {
  std::ignore = file.status();
  fs::Node& node = *Access::of(file).open(O_WRONLY).node;
  std::unique_lock lock(node.mutex);
  const fs::Content::Reading reading = node.content.plan_read(offset, longest_map_bytes);
  lock.unlock();

  std::uint64_t end = offset + reading.bytes;
  for (const auto& [chunk, ranges] : reading.staged) end = std::min(end, ranges.begin()->first);
  std::vector<Extent> extents;
  std::size_t text_bytes = sizeof(std::uint64_t);
  for (Extent& extent : slice_extents(reading.stored, offset, end)) {
    text_bytes += encode(extent).size();
    if (text_bytes > most_text_bytes) {
      end = extent.file_offset;
      break;
    }
    extents.push_back(std::move(extent));
  }
  return {end - offset, encode(extents)};
}

void share(const FileSystem& files, std::shared_ptr<Group> group) {
  checkpoint::Peers peers(std::move(group));
  Access::of(files).volume().share(peers);
}

struct MapReader::State {
  struct Reading : StoreConnection {
    explicit Reading(const Approach& approach)
        : StoreConnection(approach),
          blocks(*store, approach.config.memory_bytes, engine.context()) {}
    Reading(const Reading&) = delete;
    ~Reading() { stop.request_stop(); }

    fs::BlockCache blocks;
    /// Guards the cursors' read patterns. It is per process, so a forked child never finds it
    /// locked.
    std::mutex mutex;
  };

  explicit State(Approach where)
      : approach(std::move(where)),
        reading([this] { return std::make_unique<Reading>(approach); }) {}

  Approach approach;
  PerProcess<Reading> reading;
};

struct MapReader::Cursor::Position {
  std::vector<Extent> extents;
  fs::ReadPattern pattern;
};

MapReader::MapReader(std::string_view container, Settings settings, Client::NoticeHandler on_notice)
    : state_(
          std::make_shared<State>(Approach(container, std::move(settings), std::move(on_notice)))) {
}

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
      position_->pattern.note(offset, buffer.size(), own.blocks.most_ahead_bytes());
  lock.unlock();
  own.blocks.fetch_ahead(slice_extents(position_->extents, from, to));
  own.blocks.read(slice_extents(position_->extents, offset, offset + buffer.size()), offset,
                  buffer);
}

}  // namespace railyard::internal
