#include "fs/uploader.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_writer.hpp"
#include "fs/object_modes.hpp"
#include "fs/staged_payload.hpp"

namespace railyard::fs {
namespace {

// Blocks are small, since a read must fetch whole blocks, and these files are read at random.
constexpr std::uint32_t block_bytes = 64 * kib;
constexpr std::size_t max_objects_per_batch = 256;

}  // namespace

/// Objects that are written by one task, and become durable together.
class UploadBatch : public std::enable_shared_from_this<UploadBatch> {
 public:
  UploadBatch(Uploader& uploader, EpochLease epoch)
      : uploader_(uploader), epoch_(std::move(epoch)) {}

  std::vector<PendingObject> pending_objects;
  std::uint64_t bytes = 0;

  void start() {
    const std::lock_guard lock(mutex_);
    try {
      attempt_ = uploader_.senders_.post([self = shared_from_this()] {
        self->objects_ =
            self->uploader_.store(self->pending_objects, self->epoch_, self->destination_);
        self->pending_objects.clear();
        self->done_ = true;
      });
    } catch (const Error&) {
      // A destructor may be the caller, so await() reports that no thread could be started.
      std::promise<void> failed;
      failed.set_exception(std::current_exception());
      attempt_ = failed.get_future();
    }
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
  EpochLease epoch_;
  std::mutex mutex_;
  std::condition_variable started_;
  std::shared_future<void> attempt_;
  std::vector<Extent> objects_;
  EditDestination destination_;  ///< Pins the objects until their files have taken them.
  std::atomic<bool> done_ = false;
};

namespace {

class PendingObjectUpload final : public Upload {
 public:
  PendingObjectUpload(std::shared_ptr<UploadBatch> batch, std::size_t index)
      : batch_(std::move(batch)), index_(index) {}

  bool is_done() override { return batch_->is_done(); }
  const Extent& await() override { return batch_->await()[index_]; }

 private:
  std::shared_ptr<UploadBatch> batch_;
  std::size_t index_;
};

}  // namespace

Uploader::Uploader(Store& store, GcPin& pin, bool keeps_files_apart, const Context& context)
    : store_(store),
      pin_(pin),
      keeps_files_apart_(keeps_files_apart),
      context_(context),
      senders_(concurrency_for(store.with_targets())) {}

Uploader::BatchBuilder::~BatchBuilder() {
  if (open_) open_->start();
}

void Uploader::BatchBuilder::begin_file() { is_object_closed_ = uploader_.keeps_files_apart_; }

std::pair<std::shared_ptr<Upload>, std::uint64_t> Uploader::BatchBuilder::operator()(
    std::shared_ptr<const Chunk> chunk) {
  if (open_ && (open_->bytes + chunk->bytes() > Staging::slot_bytes ||
                open_->pending_objects.size() == max_objects_per_batch))
    std::exchange(open_, nullptr)->start();
  if (!open_) open_ = std::make_shared<UploadBatch>(uploader_, epoch_);
  if (std::exchange(is_object_closed_, false) || open_->pending_objects.empty())
    open_->pending_objects.emplace_back();
  open_->bytes += chunk->bytes();
  PendingObject& pending = open_->pending_objects.back();
  const std::uint64_t position = std::exchange(pending.bytes, pending.bytes + chunk->bytes());
  pending.chunks.push_back(std::move(chunk));
  return {std::make_shared<PendingObjectUpload>(open_, open_->pending_objects.size() - 1),
          position};
}

std::vector<Extent> Uploader::store(const std::vector<PendingObject>& pending_objects,
                                    const EpochLease& epoch, EditDestination& destination) {
  std::vector<Extent> objects;
  std::optional<Placement> tried;
  const auto write = [&](const EditDestination& to) {
    tried = to.placement;
    const auto writer = store_.writer("0");
    objects.clear();
    for (const PendingObject& pending : pending_objects)
      objects.push_back(put(*writer, pending, to));
    writer->flush();
  };
  for (;; tried.reset()) {
    try {
      destination = pin_.write_pinned(write, epoch);
      break;
    } catch (const Error& error) {
      // If a target has just been disabled, try again with a placement on the others.
      if (error.kind() == ErrorKind::cancelled || !tried || is_usable(*tried, store_)) throw;
    }
  }
  for (const PendingObject& pending : pending_objects)
    context_.counters.moved_bytes += pending.bytes;
  return objects;
}

Extent Uploader::put(Writer& writer, const PendingObject& pending,
                     const EditDestination& destination) {
  Extent object =
      lay_out(destination.placement,
              edit_object_key(*destination.epoch, context_.runtime).append(pending.key_suffix),
              context_.runtime.random() >> 1);
  object.object.size = object.length = object.stored_bytes = pending.bytes;

  StagedPayload payload(pending.chunks, block_bytes);
  if (object.layout == Layout::coded) {
    const Buffer room = context_.buffers.acquire(fragment_buffer_bytes(object), context_.stop);
    payload.read(0, room.span().first(pending.bytes));
    put_fragments(writer, object, room.span(), new_object_access);
  } else {
    for (const std::uint32_t target : object.targets) {
      writer.put(
          spec_of_fragment(layout::on_target(target, object.key), pending.bytes, new_object_access),
          payload);
    }
  }
  payload.describe(object);
  return object;
}

}  // namespace railyard::fs
