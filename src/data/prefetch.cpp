#include "data/prefetch.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "data/extents.hpp"
#include "store/garbled_read.hpp"

namespace railyard {
namespace {

// Each object is charged at least this much, which bounds the queue however small the objects are.
constexpr std::uint64_t min_held_bytes = 16 * kib;

}  // namespace

std::shared_ptr<char> Prefetch::allocate(std::uint64_t bytes) const {
  if (setup_.lends_pieces) {
    const auto buffer = std::make_shared<Buffer>(share_.allocate(bytes));
    return {buffer, buffer->span().data()};
  }
  // Not from the pool: the caller may keep the memory for ever, or free it in a forked child.
  void* memory = std::malloc(std::max<std::uint64_t>(bytes, 1));
  if (memory == nullptr) {
    fail(ErrorKind::failed, "out of memory for an object of {} bytes; read it in pieces", bytes);
  }
  return {static_cast<char*>(memory), std::free};
}

Prefetch::Prefetch(Origin& origin, const Setup& setup, Context& context)
    : origin_(origin),
      setup_(setup),
      context_(context),
      next_index_(setup.first),
      share_(context.buffers, setup.budget_bytes),
      last_size_(mib / 2),
      on_stop_(context.stop.token(), [this] {
        const std::lock_guard lock(mutex_);
        stopped_ = true;
        arrived_.notify_all();
      }) {
  const Lock lock(mutex_);
  offer_work();
}

void Prefetch::work() {
  Lock lock(mutex_);
  is_one_starting_ = false;
  while (!stopped_ && (may_continue() || may_open())) step(lock);
  --running_;
}

void Prefetch::step(Lock& lock) {
  unfinished_.empty() ? open_next(lock) : fetch_piece(lock);
  if (is_ready() || running_ == 0) arrived_.notify_all();
}

// A whole object that the caller is waiting for counts as the caller's memory, not as budget.
bool Prefetch::has_room(std::uint64_t bytes) const {
  const bool first_is_free = asked_ && !setup_.in_pieces && !objects_.empty();
  return share_.held_bytes() - (first_is_free ? objects_.front().held_bytes : 0) + bytes <=
         share_.limit_bytes();
}

bool Prefetch::may_continue() const {
  if (unfinished_.empty()) return false;
  const Object& object = *unfinished_.begin()->second;
  // A large object fetched ahead of earlier ones would fill the budget until they were all
  // consumed.
  const bool is_early = !unsized_.empty() && *unsized_.begin() < object.index;
  if (is_early && object.located.size > setup_.max_piece_bytes) return false;
  // The first object may exceed the budget: later ones may hold all of it, and are freed only after
  // the first is consumed.
  const bool must_move =
      &object == &objects_.front() && (setup_.in_pieces ? object.pieces.empty() : asked_);
  return must_move || has_room(object.piece_bytes);
}

// The largest object that is read by the same request that finds out its size.
std::uint64_t Prefetch::opening_bytes() const {
  if (last_size_ > setup_.max_piece_bytes) return min_held_bytes;
  return std::clamp(last_size_ + last_size_ / 2, mib, setup_.max_piece_bytes);
}

bool Prefetch::may_open() const {
  if (next_index_ == setup_.end || !unfinished_.empty()) return false;
  // One object is always allowed: other readers may hold most of the budget and never free it.
  if (objects_.empty()) return true;
  return has_room(opening_bytes()) && opening_bytes_ + opening_bytes() <= setup_.budget_bytes / 2;
}

// Each task that takes work starts one more, so that a new object does not wake many threads.
void Prefetch::offer_work() {
  if (is_one_starting_ || running_ == setup_.concurrency || !(may_continue() || may_open())) return;
  is_one_starting_ = tasks_.try_post([this] { work(); });
  if (is_one_starting_) ++running_;
}

void Prefetch::set_held_bytes(Object& object, std::uint64_t bytes) {
  share_.hold(share_.held_bytes() + bytes - std::exchange(object.held_bytes, bytes));
}

void Prefetch::attempt(Lock& lock, Object& object, const std::function<void()>& step) {
  ++object.workers;
  offer_work();
  lock.unlock();
  std::exception_ptr failure;
  try {
    step();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  --object.workers;
  if (!failure || object.failure) return;
  object.failure = failure;
  unfinished_.erase(object.index);
}

void Prefetch::open_next(Lock& lock) {
  Object& object = objects_.emplace_back(Object{next_index_++, context_.runtime.now()});
  const std::uint64_t room = opening_bytes();
  const std::uint64_t likely_bytes = last_size_;
  set_held_bytes(object, room);
  opening_bytes_ += room;
  unsized_.insert(object.index);

  // Abandoning a response closes its connection, so if the object is likely to be large, only its
  // size is requested.
  SmallReads::Placer place;
  if (likely_bytes <= room) {
    place = [&](std::uint64_t size) -> std::optional<std::span<char>> {
      if (size > room) return std::nullopt;
      object.memory = allocate(size);
      return std::span(object.memory.get(), size);
    };
  }
  attempt(lock, object, [&] {
    object.located = origin_.locate(object.index, likely_bytes, place);
    if (!object.memory && !setup_.in_pieces) object.memory = allocate(object.located.size);
  });
  opening_bytes_ -= room;
  unsized_.erase(object.index);
  set_held_bytes(object, min_held_bytes);
  if (object.failure) return;

  const std::uint64_t size = last_size_ = object.located.size;
  ++context_.counters.files;
  context_.counters.bytes += size;
  if (!object.located.was_read && size > 0) return divide(object);
  set_held_bytes(object, std::max(size, min_held_bytes));
  context_.counters.moved_bytes += size;
  object.completed = context_.runtime.now();
}

void Prefetch::divide(Object& object) {
  const auto& [size, extents, was_read] = object.located;
  // Pieces follow the likely upload parts, since only then can a multipart checksum be compared.
  object.piece_bytes = std::min({size, part_bytes_for(size, true), setup_.max_piece_bytes});
  // A distant store gives each connection little, so the budget is spread over all that it takes.
  if (!extents.empty() && extents[0].is_checked()) {
    const auto window = origin_.sources().front()->request_window(false);
    const std::uint64_t each = setup_.budget_bytes / 2 / window.value_or(1) / mib * mib;
    object.piece_bytes = std::min(object.piece_bytes, std::max(each, mib));
  }
  if (size > object.piece_bytes && !extents.empty() && !extents[0].is_checked() &&
      any_remote(origin_.sources())) {
    object.checksums.resize(divide_up(size, object.piece_bytes));
  }
  object.located_at = context_.runtime.now();
  unfinished_.emplace(object.index, &object);
}

void Prefetch::fetch_piece(Lock& lock) {
  Object& object = *unfinished_.begin()->second;
  const Origin::Located& located = object.located;
  // Time spent in the queue does not count as the store's latency.
  if (object.begun_bytes == 0) object.begun += context_.runtime.now() - object.located_at;
  Piece& piece = object.pieces.emplace_back(
      Piece{object.begun_bytes, std::min(object.piece_bytes, located.size - object.begun_bytes)});
  object.begun_bytes += piece.size;
  if (object.begun_bytes == located.size) unfinished_.erase(object.index);
  set_held_bytes(object, object.held_bytes + piece.size);

  attempt(lock, object, [&] {
    if (setup_.in_pieces) piece.memory = allocate(piece.size);
    const std::span bytes(
        setup_.in_pieces ? piece.memory.get() : object.memory.get() + piece.offset, piece.size);
    read_extents(located.extents, origin_.sources(), piece.offset, bytes);
    if (object.checksums.empty()) return;
    object.checksums[piece.offset / object.piece_bytes] = crc32c(as_view(bytes));
  });
  if (object.failure) return;
  piece.arrived = context_.runtime.now();
  object.arrived_bytes += piece.size;
  context_.counters.moved_bytes += piece.size;
  if (object.arrived_bytes < located.size) return;

  if (!object.checksums.empty()) attempt(lock, object, [&] { verify_checksums(object); });
  object.completed = context_.runtime.now();
}

void Prefetch::verify_checksums(Object& object) {
  const Extent& whole = object.located.extents[0];
  const auto check = [&] {
    origin_.sources()[0]->confirm_read(whole.key, whole.object, object.piece_bytes,
                                       object.checksums);
  };
  try {
    return check();
  } catch (const GarbledRead&) {
    if (setup_.in_pieces) throw;
  }
  for (const Piece& piece : object.pieces) {
    const std::span bytes(object.memory.get() + piece.offset, piece.size);
    read_extents(object.located.extents, origin_.sources(), piece.offset, bytes);
    object.checksums[piece.offset / object.piece_bytes] = crc32c(as_view(bytes));
  }
  check();
}

bool Prefetch::is_ready() const {
  if (objects_.empty()) return next_index_ == setup_.end;
  const Object& object = objects_.front();
  if (object.failure) return object.workers == 0;
  if (object.completed) return true;
  // The last piece is held back until the whole object has been checked.
  return setup_.in_pieces && !object.pieces.empty() && object.pieces.front().arrived &&
         object.pieces.front().offset + object.pieces.front().size < object.located.size;
}

// Records that the caller is waiting, and returns whether next() need not wait for a task.
bool Prefetch::request_next() {
  asked_ = true;
  offer_work();
  return stopped_ || is_ready() || (running_ == 0 && (may_continue() || may_open()));
}

bool Prefetch::wait_for(Duration longest) {
  Lock lock(mutex_);
  return arrived_.wait_for(lock, longest, [&] { return request_next(); });
}

std::optional<Fetched> Prefetch::next(std::atomic<std::size_t>& finished) {
  Lock lock(mutex_);
  for (;; step(lock)) {
    arrived_.wait(lock, [&] { return request_next(); });
    if (stopped_) fail_cancelled();
    if (is_ready()) break;
    // No thread could be started, so the caller does the work.
  }
  if (objects_.empty()) return std::nullopt;

  Object& object = objects_.front();
  const std::exception_ptr failure = object.failure;
  const std::uint64_t size = object.located.size;
  Fetched fetched{object.index, 0, size, object.memory, size};
  Instant arrived = object.completed.value_or(object.begun);
  if (setup_.in_pieces && !failure && !object.pieces.empty()) {
    Piece& piece = object.pieces.front();
    fetched = {object.index, piece.offset, size, std::move(piece.memory), piece.size};
    if (!fetched.is_last()) arrived = piece.arrived.value();
    set_held_bytes(object, object.held_bytes - piece.size);
    object.pieces.pop_front();
  }
  fetched.latency = arrived - object.begun;
  if (fetched.is_last()) {
    finished = object.index + 1;
    set_held_bytes(object, 0);
    objects_.pop_front();
  }
  asked_ = false;
  offer_work();
  arrived_.notify_all();
  if (failure) std::rethrow_exception(failure);
  return fetched;
}

}  // namespace railyard
