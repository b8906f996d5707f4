#include "data/read_ahead.hpp"

#include "base/error.hpp"
#include "data/extents.hpp"

namespace railyard {

void Piece::read(const Sources& sources, const BufferPool::Share& share) {
  // Not from the heap, which buffers of many sizes from many threads fragment without bound.
  if (!memory) {
    const auto buffer = std::make_shared<Buffer>(share.allocate(size));
    memory = {buffer, buffer->span().data()};
  }
  read_extents(extents, sources, offset, {memory.get(), size});
}

void ReadAhead::queue(std::shared_ptr<Piece> piece) {
  const Lock lock(mutex_);
  if (std::exchange(piece->was_queued, true)) return;
  queue_.push_back(std::move(piece));
  start_task();
  if (running_ == 0) queue_.pop_back();
}

void ReadAhead::fetch_now(Piece& piece) {
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return !piece.is_running; });
  run(lock, piece);
  if (piece.failure) std::rethrow_exception(std::exchange(piece.failure, nullptr));
}

void ReadAhead::wake() {
  start_task();
  changed_.notify_all();
}

void ReadAhead::wait(Lock& lock, const std::function<bool()>& is_ready) {
  for (const std::stop_token stop = context_.stop;; run_first(lock)) {
    changed_.wait(lock, stop, [&] { return may_go_on(is_ready()); });
    throw_if_stopped(stop);
    if (is_ready()) return;
  }
}

bool ReadAhead::wait_for(Lock& lock, Duration longest, const std::function<bool()>& is_ready) {
  return changed_.wait_for(lock, context_.stop, longest, [&] { return may_go_on(is_ready()); }) ||
         context_.stop.token().stop_requested();
}

bool ReadAhead::may_go_on(bool is_ready) {
  start_task();
  return is_ready || (running_ == 0 && !queue_.empty());
}

bool ReadAhead::has_queued() {
  if (queue_.empty() && refill_ && !context_.stop.token().stop_requested()) {
    if (auto piece = refill_()) queue_.push_back(std::move(piece));
  }
  return !queue_.empty();
}

// One task for each queued piece. A refill gives one piece, so each task that takes it starts one
// more, and new room does not wake many threads.
void ReadAhead::start_task() {
  if (running_ == concurrency_ || (starting_ == 0 && !has_queued())) return;
  if (starting_ >= queue_.size()) return;
  const bool is_posted = tasks_.try_post([this] {
    Lock lock(mutex_);
    --starting_;
    while (!tasks_.stop_token().stop_requested() && has_queued()) run_first(lock);
    --running_;
  });
  if (!is_posted) return;
  ++running_;
  ++starting_;
}

void ReadAhead::run_first(Lock& lock) {
  const std::shared_ptr<Piece> piece = std::move(queue_.front());
  queue_.pop_front();
  run(lock, *piece);
}

void ReadAhead::run(Lock& lock, Piece& piece) {
  if (piece.is_running || piece.arrived) return;
  piece.is_running = true;
  start_task();
  lock.unlock();
  std::exception_ptr failure;
  try {
    throw_if_stopped(context_.stop);
    piece.fetch(piece);
    context_.counters.moved_bytes += piece.size;
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  piece.is_running = false;
  piece.failure = failure;
  if (!failure) piece.arrived = context_.runtime.now();
  if (piece.on_end(piece) || running_ == 0) changed_.notify_all();
}

}  // namespace railyard
