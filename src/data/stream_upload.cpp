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
  PartBuffer(std::uint64_t capacity, const Context& context) : capacity_(capacity) {
    if (capacity <= context.buffers.fair_bytes()) {
      memory_ = context.buffers.acquire(capacity, context.stop);
    } else {
      file_ = create_unnamed_file(file_name_);
    }
  }

  [[nodiscard]] bool is_full() const { return size_ == capacity_; }
  [[nodiscard]] bool is_spilled() const { return static_cast<bool>(file_); }

  /// Returns how many of the bytes had room.
  std::size_t append(std::string_view bytes) {
    bytes = bytes.substr(0, capacity_ - size_);
    if (file_) {
      file_.write_at(size_, bytes, file_name_);
    } else {
      bytes.copy(memory_.span().subspan(size_).data(), bytes.size());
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
  if (const auto bytes = stream_part_bytes(sent_.size() + in_flight_.size())) return *bytes;
  fail(ErrorKind::no_space, "cannot write {}: S3 takes at most {} bytes of a stream; split it",
       store_.url(file_.key), file_.size);
}

void StreamUpload::write(std::string_view bytes) {
  throw_if_stopped(context_.stop);
  while (!bytes.empty()) {
    // A full part waits for the next byte, so that a stream of one part takes one request.
    if (filling_ && filling_->is_full()) send_part();
    if (!filling_) filling_ = std::make_shared<PartBuffer>(next_part_bytes(), context_);
    const std::size_t count = filling_->append(bytes);
    context_.counters.bytes += count;
    bytes.remove_prefix(count);
  }
}

void StreamUpload::send_part() {
  wait_for_parts((filling_->is_spilled() ? max_spilled_parts_in_flight : max_parts_in_flight) - 1);
  const Part part{.index = static_cast<std::uint32_t>(sent_.size() + in_flight_.size()),
                  .offset = file_.size,
                  .is_audited = true};
  file_.size += filling_->size();
  if (!upload_) upload_ = store_.transfer_calls().begin_upload(file_, transfer_id_);
  in_flight_.push_back(
      senders_->post([this, part, file = file_, upload = *upload_, bytes = std::move(filling_)] {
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
  throw_if_stopped(context_.stop);
  if (!upload_) {
    MemoryPayload nothing("");
    Payload& whole = filling_ ? static_cast<Payload&>(*filling_) : nothing;
    file_.size = whole.size();
    writer_->put(file_, whole);
    writer_->flush();
    context_.counters.moved_bytes += file_.size;
    return;
  }
  send_part();
  wait_for_parts(0);
  writer_->flush();
  throw_if_stopped(context_.stop);
  store_.transfer_calls().finish_upload(file_, *upload_, sent_, transfer_id_);
  upload_.reset();
  store_.transfer_calls().remove_temp_files(parent_of(file_.key), transfer_id_);
}

}  // namespace railyard
