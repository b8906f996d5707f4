#include "data/stream.hpp"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <map>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/thread.hpp"
#include "data/extents.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

class Stream {
 public:
  Stream(const std::vector<Extent>& extents, std::uint64_t size, const Sources& sources,
         std::uint64_t piece_bytes, Context& context)
      : sources_(sources),
        extents_(extents),
        size_(size),
        context_(context),
        scope_(context),
        piece_bytes_(piece_bytes),
        count_(divide_up(size, piece_bytes_)) {}

  void run(const std::function<void(std::string_view)>& sink) {
    const std::jthread fetcher = start_thread([&](const std::stop_token& done) {
      const std::stop_callback stop_fetching(done, [&] { scope_.stop(); });
      fetch_all();
    });
    for (std::uint64_t index = 0; index < count_; ++index) {
      Buffer piece = take(index);
      sink(piece.view());
      context_.counters.moved_bytes += piece.view().size();
      piece = {};
      const std::lock_guard lock(mutex_);
      ++handed_over_;
      freed_.notify_one();
    }
  }

 private:
  void fetch_all() {
    try {
      repeat_in_parallel(
          std::min<std::size_t>(concurrency_for(sources_), count_), [&] { return fetch_next(); },
          [&] { scope_.stop(); });
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
      arrived_.notify_one();
    }
  }

  bool fetch_next() {
    throw_if_stopped(context_.stop);
    // Buffers are acquired in the order of the pieces, or later pieces could use up the budget.
    std::unique_lock order_lock(order_mutex_);
    if (next_ == count_) return false;
    const std::uint64_t index = next_++;
    const std::uint64_t offset = index * piece_bytes_;
    Buffer piece = room_for(index, std::min(piece_bytes_, size_ - offset));
    order_lock.unlock();

    read_extents(extents_, sources_, offset, piece.span());
    const std::lock_guard lock(mutex_);
    ready_.emplace(index, std::move(piece));
    arrived_.notify_one();
    return true;
  }

  // The sink may call the library, so no other call may have to wait for the buffers queued for it.
  Buffer room_for(std::uint64_t index, std::size_t bytes) {
    std::optional<Buffer> room;
    std::unique_lock lock(mutex_);
    freed_.wait(lock, context_.stop.token(), [&] {
      return index == handed_over_ || (room = context_.buffers.acquire_if_spare(bytes));
    });
    lock.unlock();
    throw_if_stopped(context_.stop);
    if (!room) room = context_.buffers.acquire(bytes, context_.stop);
    context_.buffers.keep(*room);
    return std::move(*room);
  }

  Buffer take(std::uint64_t index) {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, [&] { return failure_ || ready_.contains(index); });
    if (failure_) std::rethrow_exception(failure_);
    return std::move(ready_.extract(index).mapped());
  }

  const Sources& sources_;
  const std::vector<Extent>& extents_;
  std::uint64_t size_;
  Context& context_;
  StopScope scope_;
  std::uint64_t piece_bytes_;
  std::uint64_t count_;

  std::mutex order_mutex_;
  std::uint64_t next_ = 0;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::condition_variable_any freed_;
  std::uint64_t handed_over_ = 0;
  std::map<std::uint64_t, Buffer> ready_;
  std::exception_ptr failure_;
};

std::uint64_t piece_bytes_for(std::uint64_t size, const Sources& sources, const Context& context) {
  return std::min({part_bytes_for(size, true), context.buffers.fair_bytes(),
                   any_remote(sources) ? 10 * mib : mib});
}

}  // namespace

void stream_file(Store& store, const ObjectInfo& file,
                 const std::function<void(std::string_view)>& sink, Context& context) {
  const Sources sources{&store};
  const std::vector whole{Extent::of_plain(0, file.key, file.fingerprint)};
  const std::uint64_t piece_bytes = piece_bytes_for(file.fingerprint.size, sources, context);
  std::vector<std::uint32_t> checksums;
  Stream(whole, file.fingerprint.size, sources, piece_bytes, context)
      .run([&](std::string_view piece) {
        if (!store.traits().file_system) checksums.push_back(crc32c(piece));
        sink(piece);
      });
  if (checksums.size() > 1) store.confirm_read(file.key, file.fingerprint, piece_bytes, checksums);
}

void stream_extents(const std::vector<Extent>& extents, std::uint64_t size, const Sources& sources,
                    const std::function<void(std::string_view)>& sink, Context& context) {
  Stream(extents, size, sources, piece_bytes_for(size, sources, context), context).run(sink);
}

}  // namespace railyard
