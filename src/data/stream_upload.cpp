#include "data/stream_upload.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "io/unnamed_file.hpp"
#include "store/memory_payload.hpp"

namespace railyard {
namespace {

constexpr std::uint64_t first_part_bytes = 8 * mib;
constexpr std::size_t parts_of_each_size = 1000;
constexpr std::size_t max_parts = 10'000;
constexpr std::size_t max_parts_in_flight = 32;
constexpr std::size_t max_spilled_parts_in_flight = 4;

}  // namespace

std::optional<std::uint64_t> stream_part_bytes(std::size_t index) {
  if (index >= max_parts) return std::nullopt;
  return first_part_bytes << (index / parts_of_each_size);
}

/// Keeps a part until it is stored, since a request may have to be sent again.
class StreamUpload::PartBuffer final : public Payload {
 public:
  // The part that is being filled is freed only when the application goes on, so nobody may wait
  // for its memory: that is a share. Its pages count as they are touched.
  PartBuffer(std::uint64_t capacity, BufferPool& buffers) : capacity_(capacity), share_(buffers) {
    if (capacity <= buffers.fair_bytes()) {
      memory_ = share_.allocate(capacity);
    } else {
      file_ = create_unnamed_file(file_name_);
    }
  }

  [[nodiscard]] bool is_full() const { return size_ == capacity_; }

  /// Returns how many of the bytes had room.
  std::size_t append(std::string_view bytes) {
    bytes = bytes.substr(0, capacity_ - size_);
    if (file_) {
      file_.write_at(size_, bytes, file_name_);
    } else {
      bytes.copy(memory_.span().subspan(size_).data(), bytes.size());
      share_.hold(size_ + bytes.size());
    }
    size_ += bytes.size();
    return bytes.size();
  }

  [[nodiscard]] std::uint64_t size() const override { return size_; }
  [[nodiscard]] std::uint64_t window_bytes() const override { return mib; }
  bool is_hole() override { return false; }
  [[nodiscard]] std::optional<std::string_view> in_memory() const override {
    return file_ ? std::nullopt : std::optional(memory_.view().substr(0, size_));
  }
  void read(std::uint64_t offset, std::span<char> buffer) override {
    if (!file_) {
      memory_.view().copy(buffer.data(), buffer.size(), offset);
    } else if (file_.read_at(offset, buffer, file_name_) != buffer.size()) {
      fail_errno(EIO, "read", file_name_);
    }
  }

 private:
  std::uint64_t capacity_;
  std::uint64_t size_ = 0;
  BufferPool::Share share_;
  Buffer memory_;
  Descriptor file_;
  std::string file_name_;
};

StreamUpload::StreamUpload(Store& store, FileSpec file, Context& context)
    : store_(store),
      file_(std::move(file)),
      context_(context),
      scope_(context),
      transfer_id_(short_digest("stream to " + store.url(file_.key))),
      writer_(store.writer(transfer_id_)),
      senders_(std::in_place, std::min(store.traits().concurrency, max_parts_in_flight)) {
  file_.size = 0;
}

StreamUpload::~StreamUpload() {
  scope_.stop();
  senders_.reset();
  if (!upload_) return;
  // No later call could resume or find this upload, so it is aborted even after a cancellation.
  context_.stop.exchange({});
  try {
    store_.transfer_calls().abort_upload(file_.key, *upload_);
  } catch (const Error& error) {
    context_.notify(fmt::format("could not free the unfinished upload: {}", error.what()));
  }
}

std::uint64_t StreamUpload::next_part_bytes() const {
  if (store_.traits().file_system)
    return std::min<std::uint64_t>(first_part_bytes, context_.buffers.fair_bytes());
  if (const auto bytes = stream_part_bytes(part_count())) return *bytes;
  fail(ErrorKind::no_space, "cannot write {}: S3 takes at most {} bytes of a stream; split it",
       store_.url(file_.key), file_.size);
}

void StreamUpload::write(std::string_view bytes) {
  throw_if_stopped(context_.stop);
  while (!bytes.empty()) {
    // A full part waits for the next byte, so that a stream of one part takes one request.
    if (filling_ && filling_->is_full()) send_part(std::exchange(filling_, nullptr));
    if (!filling_) begin_part();
    const std::size_t count = filling_->append(bytes);
    context_.counters.bytes += count;
    bytes.remove_prefix(count);
  }
}

void StreamUpload::begin_part() {
  const std::uint64_t bytes = next_part_bytes();
  BufferPool& buffers = context_.buffers;
  if (bytes > buffers.fair_bytes()) {
    wait_for_parts(max_spilled_parts_in_flight);
  } else {
    while (!in_flight_.empty() && BufferPool::Share(buffers).limit_bytes() < bytes)
      wait_for_parts(in_flight_.size() - 1);
  }
  filling_ = std::make_shared<PartBuffer>(bytes, buffers);
}

void StreamUpload::send_part(std::shared_ptr<Payload> bytes) {
  wait_for_parts(max_parts_in_flight - 1);
  const Part part{
      .index = static_cast<std::uint32_t>(part_count()), .offset = file_.size, .is_audited = true};
  file_.size += bytes->size();
  if (!upload_) upload_ = store_.transfer_calls().begin_upload(file_, transfer_id_);
  in_flight_.push_back(
      senders_->post([this, part, file = file_, upload = *upload_, bytes = std::move(bytes)] {
        std::string receipt = writer_->put_part(file, upload, part, *bytes);
        context_.counters.moved_bytes += bytes->size();
        return receipt;
      }));
}

void StreamUpload::wait_for_parts(std::size_t max_in_flight) {
  while (!in_flight_.empty() &&
         (in_flight_.size() > max_in_flight || is_ready(in_flight_.front()))) {
    sent_.push_back(in_flight_.front().get());
    in_flight_.pop_front();
  }
}

void StreamUpload::finish() {
  if (!filling_) return finish_with("");
  if (!upload_) return put_whole(*filling_);
  send_part(std::exchange(filling_, nullptr));
  finish_parts();
}

void StreamUpload::finish_with(std::string_view bytes) {
  context_.counters.bytes += bytes.size();
  if (bytes.size() <= next_part_bytes()) {
    MemoryPayload whole(bytes);
    return put_whole(whole);
  }
  while (!bytes.empty()) {
    throw_if_stopped(context_.stop);
    const std::string_view part = bytes.substr(0, next_part_bytes());
    send_part(std::make_shared<MemoryPayload>(part));
    bytes.remove_prefix(part.size());
  }
  finish_parts();
}

void StreamUpload::put_whole(Payload& bytes) {
  throw_if_stopped(context_.stop);
  file_.size = bytes.size();
  writer_->put(file_, bytes);
  writer_->flush();
  context_.counters.moved_bytes += file_.size;
}

void StreamUpload::finish_parts() {
  wait_for_parts(0);
  writer_->flush();
  throw_if_stopped(context_.stop);
  store_.transfer_calls().finish_upload(file_, *upload_, sent_, transfer_id_);
  upload_.reset();
  store_.transfer_calls().remove_temp_files(parent_of(file_.key), transfer_id_);
}

}  // namespace railyard
