#include "fs/uploader.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "container/format/object_writer.hpp"
#include "fs/object_modes.hpp"

namespace railyard::fs {
namespace {

// Blocks are small, since a read must fetch whole blocks, and these files are read at random.
constexpr std::uint32_t block_bytes = 64 * kib;
constexpr std::size_t most_senders = 16;
constexpr std::size_t most_parcels_in_a_batch = 256;

}  // namespace

/// Objects that are written by one task, and become durable together.
class UploadBatch : public std::enable_shared_from_this<UploadBatch> {
 public:
  explicit UploadBatch(Uploader& uploader) : uploader_(uploader) {}

  std::vector<Parcel> parcels;
  std::uint64_t bytes = 0;

  void start() {
    const std::lock_guard lock(mutex_);
    attempt_ = uploader_.senders_.post([self = shared_from_this()] {
      self->objects_ = self->uploader_.store(self->parcels);
      self->parcels.clear();
      self->done_ = true;
    });
    started_.notify_all();
  }

  [[nodiscard]] bool is_done() const { return done_; }

  const std::vector<Extent>& await() {
    if (done_) return objects_;
    std::unique_lock lock(mutex_);
    started_.wait(lock, [&] { return attempt_.valid(); });
    if (is_ready(attempt_) && !done_) {
      attempt_ = {};
      lock.unlock();
      start();
      lock.lock();
      started_.wait(lock, [&] { return attempt_.valid(); });
    }
    const std::shared_future<void> attempt = attempt_;
    lock.unlock();
    attempt.get();
    return objects_;
  }

 private:
  Uploader& uploader_;
  std::mutex mutex_;
  std::condition_variable started_;
  std::shared_future<void> attempt_;
  std::vector<Extent> objects_;
  std::atomic<bool> done_ = false;
};

namespace {

class ParcelUpload final : public Upload {
 public:
  ParcelUpload(std::shared_ptr<UploadBatch> batch, std::size_t place)
      : batch_(std::move(batch)), place_(place) {}

  bool is_done() override { return batch_->is_done(); }
  const Extent& await() override { return batch_->await()[place_]; }

 private:
  std::shared_ptr<UploadBatch> batch_;
  std::size_t place_;
};

}  // namespace

Uploader::Uploader(Store& store, Destination destination, bool keeps_files_apart,
                   std::uint64_t budget_bytes, const Context& context)
    : store_(store),
      destination_(std::move(destination)),
      keeps_files_apart_(keeps_files_apart),
      context_(context),
      senders_(std::clamp<std::size_t>(budget_bytes / Staging::slot_bytes, 1, most_senders)) {}

Uploader::Posting::~Posting() {
  if (open_) open_->start();
}

void Uploader::Posting::begin_file() { is_parcel_closed_ = uploader_.keeps_files_apart_; }

std::pair<std::shared_ptr<Upload>, std::uint64_t> Uploader::Posting::operator()(
    std::shared_ptr<const Chunk> chunk) {
  if (open_ && (open_->bytes + chunk->bytes() > Staging::slot_bytes ||
                open_->parcels.size() == most_parcels_in_a_batch))
    std::exchange(open_, nullptr)->start();
  if (!open_) open_ = std::make_shared<UploadBatch>(uploader_);
  if (std::exchange(is_parcel_closed_, false) || open_->parcels.empty())
    open_->parcels.emplace_back();
  open_->bytes += chunk->bytes();
  Parcel& parcel = open_->parcels.back();
  const std::uint64_t position = std::exchange(parcel.bytes, parcel.bytes + chunk->bytes());
  parcel.chunks.push_back(std::move(chunk));
  return {std::make_shared<ParcelUpload>(open_, open_->parcels.size() - 1), position};
}

std::vector<Extent> Uploader::store(const std::vector<Parcel>& parcels) {
  for (EditDestination destination = destination_();;) {
    try {
      const auto writer = store_.writer("0");
      std::vector<Extent> objects;
      objects.reserve(parcels.size());
      for (const Parcel& parcel : parcels) objects.push_back(put(*writer, parcel, destination));
      writer->flush();
      for (const Parcel& parcel : parcels) context_.tally.moved_bytes += parcel.bytes;
      return objects;
    } catch (const Error& error) {
      // If a target has just been disabled, try again with a placement on the others.
      if (error.kind() == ErrorKind::cancelled || is_usable(destination.placement, store_)) throw;
      destination.placement = destination_().placement;
    }
  }
}

Extent Uploader::put(Writer& writer, const Parcel& parcel, const EditDestination& destination) {
  Extent object =
      lay_out(destination.placement, edit_object_key(destination.epoch, context_.runtime),
              context_.runtime.random() >> 1);
  object.object.size = object.length = object.stored_bytes = parcel.bytes;
  object.block_bytes = block_bytes;

  const Buffer room = context_.buffers.acquire(room_for_cells(object), context_.stop);
  std::uint64_t filled = 0;
  for (const auto& chunk : parcel.chunks) {
    for (const auto& [from, to] : chunk->ranges()) {
      chunk->read(from, room.span().subspan(filled, to - from));
      filled += to - from;
    }
  }
  const std::string_view bytes = room.view().substr(0, filled);
  for (std::uint64_t at = 0; at < filled; at += block_bytes)
    object.checksums.push_back(crc32c(bytes.substr(at, block_bytes)));
  object.cell_checksums = put_cells(writer, object, room.span(), new_object_access);
  return object;
}

}  // namespace railyard::fs
