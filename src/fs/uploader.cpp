#include "fs/uploader.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "container/stowage.hpp"

namespace railyard::fs {
namespace {

// Small, since a read has to fetch a whole one, and these files are read anywhere.
constexpr std::uint32_t block_bytes = 64 * kib;
constexpr std::size_t most_senders = 16;

}  // namespace

class ParcelUpload final : public Upload, public std::enable_shared_from_this<ParcelUpload> {
 public:
  explicit ParcelUpload(Uploader& uploader) : uploader_(uploader) {}

  Parcel parcel;

  void start() {
    const std::lock_guard lock(mutex_);
    attempt_ = uploader_.senders_.post([self = shared_from_this()] {
      self->object_ = self->uploader_.store(self->parcel);
      self->parcel = {};
      self->done_ = true;
    });
    started_.notify_all();
  }

  bool is_done() override { return done_; }

  const Extent& await() override {
    if (done_) return object_;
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
    return object_;
  }

 private:
  Uploader& uploader_;
  std::mutex mutex_;
  std::condition_variable started_;
  std::shared_future<void> attempt_;
  Extent object_;
  std::atomic<bool> done_ = false;
};

Uploader::Uploader(Store& store, Destination destination, std::uint64_t budget_bytes,
                   const Context& context)
    : store_(store),
      destination_(std::move(destination)),
      context_(context),
      senders_(std::clamp<std::size_t>(budget_bytes / Staging::slot_bytes, 1, most_senders)) {}

Uploader::Posting::~Posting() {
  if (open_) open_->start();
}

std::pair<std::shared_ptr<Upload>, std::uint64_t> Uploader::Posting::operator()(
    std::shared_ptr<const Chunk> chunk) {
  if (open_ && open_->parcel.bytes + chunk->bytes() > Staging::slot_bytes)
    std::exchange(open_, nullptr)->start();
  if (!open_) open_ = std::make_shared<ParcelUpload>(uploader_);
  Parcel& parcel = open_->parcel;
  const std::uint64_t position = std::exchange(parcel.bytes, parcel.bytes + chunk->bytes());
  parcel.chunks.push_back(std::move(chunk));
  return {open_, position};
}

Extent Uploader::store(const Parcel& parcel) {
  auto [epoch, placement] = destination_();
  const std::uint64_t turn = context_.runtime.random() >> 1;
  Extent object = lay_out(placement, edit_object_key(epoch, context_.runtime), turn);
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

  while (object.cell_checksums.empty()) {
    try {
      const auto writer = store_.writer("0");
      auto checksums = put_cells(*writer, object, room.span(), {});
      writer->flush();
      object.cell_checksums = std::move(checksums);
    } catch (const Error& error) {
      // If a target has just gone, the others may be enough.
      if (error.kind() == ErrorKind::cancelled || is_usable(placement, store_)) throw;
      placement = destination_().placement;
      object.key = edit_object_key(epoch, context_.runtime);
      object.targets = lay_out(placement, object.key, turn).targets;
    }
  }
  context_.tally.moved_bytes += filled;
  return object;
}

}  // namespace railyard::fs
