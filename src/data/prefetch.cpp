#include "data/prefetch.hpp"

#include <cstdlib>

#include "base/error.hpp"
#include "data/extents.hpp"
#include "store/garbled_read.hpp"
#include "store/range_crcs.hpp"

namespace railyard {
namespace {

// Each object is charged at least this much, which bounds the queue however small the objects are.
constexpr std::uint64_t min_held_bytes = 16 * kib;

// Not from the pool: the caller may keep the memory for ever, or free it in a forked child.
std::shared_ptr<char> allocate(std::uint64_t bytes) {
  void* memory = std::malloc(std::max<std::uint64_t>(bytes, 1));
  if (memory == nullptr) {
    fail(ErrorKind::failed, "out of memory for an object of {} bytes; read it in pieces", bytes);
  }
  return {static_cast<char*>(memory), std::free};
}

}  // namespace

Prefetch::Prefetch(Origin& origin, const Setup& setup, Context& context)
    : origin_(origin), setup_(setup), context_(context) {
  const auto lock = ahead_.lock();
  ahead_.wake();
}

// A whole object that the caller is waiting for counts as the caller's memory, not as budget.
bool Prefetch::has_room(std::uint64_t bytes) const {
  const bool first_is_free = asked_ && !setup_.in_pieces && !objects_.empty();
  return share_.held_bytes() - (first_is_free ? objects_.front().held_bytes : 0) + bytes <=
         share_.limit_bytes();
}

void Prefetch::set_held_bytes(Object& object, std::uint64_t bytes) {
  share_.hold(share_.held_bytes() + bytes - std::exchange(object.held_bytes, bytes));
}

// The piece that finds out the next object's size, and reads the object too if it fits `room`.
std::shared_ptr<Piece> Prefetch::open_next() {
  const std::uint64_t room = last_size_ > setup_.max_piece_bytes
                                 ? min_held_bytes
                                 : std::clamp(last_size_ * 3 / 2, mib, setup_.max_piece_bytes);
  const bool fits = has_room(room) && opening_bytes_ + room <= setup_.budget_bytes / 2;
  // One object is always allowed: other readers may hold most of the budget and never free it.
  if (next_index_ == setup_.end || (!fits && !objects_.empty())) return nullptr;
  Object& object = objects_.emplace_back();
  object.index = next_index_++;
  set_held_bytes(object, room);
  opening_bytes_ += room;
  unsized_.insert(object.index);

  return new_piece(object, [this, &object, room, likely_bytes = last_size_](Piece& piece) {
    const SmallReads::Placer place = [&](std::uint64_t size) -> std::optional<std::span<char>> {
      if (size > room) return std::nullopt;
      object.memory = allocate(size);
      return std::span(object.memory.get(), size);
    };
    object.begun = context_.runtime.now();
    // Abandoning a response closes its connection, so if the object is likely to be large, only its
    // size is requested.
    object.located =
        origin_.locate(object.index, likely_bytes, likely_bytes <= room ? place : nullptr);
    if (!object.memory && !setup_.in_pieces) object.memory = allocate(object.located.size);
    if (object.located.was_read) piece.size = object.located.size;
  });
}

std::shared_ptr<Piece> Prefetch::cut_piece(Object& object) {
  const std::uint64_t size = object.located.size;
  // A large object fetched ahead of earlier ones would fill the budget until they were all
  // consumed.
  const bool is_early = !unsized_.empty() && *unsized_.begin() < object.index;
  if (is_early && size > setup_.max_piece_bytes) return nullptr;
  // The first object may exceed the budget: later ones may hold all of it, and are freed only after
  // the first is consumed.
  const bool must_move =
      &object == &objects_.front() && (setup_.in_pieces ? object.pieces.empty() : asked_);
  if (!must_move && !has_room(object.piece_bytes)) return nullptr;

  // Time spent in the queue does not count as the store's latency.
  if (object.begun_bytes == 0) object.begun += context_.runtime.now() - object.arrived;
  const auto piece = new_piece(object, [this, &object](Piece& cut) { fetch(object, cut); });
  piece->offset = object.begun_bytes;
  piece->size = std::min(object.piece_bytes, size - piece->offset);
  object.pieces.push_back(piece);
  object.begun_bytes += piece->size;
  if (object.begun_bytes == size) unfinished_.erase(object.index);
  set_held_bytes(object, object.held_bytes + piece->size);
  return piece;
}

std::shared_ptr<Piece> Prefetch::new_piece(Object& object, std::function<void(Piece&)> work) {
  ++object.pending;
  const auto on_end = [this, &object](const Piece& piece) {
    --object.pending;
    object.arrived = piece.arrived.value_or(object.arrived);
    if (!object.failure) object.failure = piece.failure;
    if (object.failure) unfinished_.erase(object.index);
    if (unsized_.erase(object.index) > 0) on_opened(object);
    return is_ready();
  };
  return std::make_shared<Piece>(Piece{.fetch = std::move(work), .on_end = on_end});
}

void Prefetch::on_opened(Object& object) {
  const auto& [size, extents, was_read, is_range] = object.located;
  opening_bytes_ -= object.held_bytes;
  set_held_bytes(object, std::max(was_read ? size : 0, min_held_bytes));
  if (object.failure) return;
  last_size_ = size;
  ++context_.counters.files;
  context_.counters.bytes += size;
  if (was_read || size == 0) return;

  object.piece_bytes = std::min({size, part_bytes_for(size, true), setup_.max_piece_bytes});
  // A distant store gives each connection little, so the budget is spread over all that it takes.
  if (!extents.empty() && extents[0].is_checked()) {
    const auto window = origin_.sources().front()->request_window(false);
    const std::uint64_t each = setup_.budget_bytes / 2 / window.value_or(1) / mib * mib;
    object.piece_bytes = std::min(object.piece_bytes, std::max(each, mib));
  } else if (!extents.empty() && !is_range && size > object.piece_bytes &&
             any_remote(origin_.sources())) {
    object.checksums.resize(divide_up(size, object.piece_bytes));
  }
  unfinished_.emplace(object.index, &object);
}

void Prefetch::fetch(Object& object, Piece& piece) {
  const auto read = [&](Piece& part) {
    part.read(origin_.sources(), share_);
    if (object.checksums.empty()) return;
    const Extent& whole = object.located.extents[0];
    const auto layout = origin_.sources()[0]->crc_layout(whole.key, whole.object);
    if (!layout) return;
    RangeCrcs crcs(*layout, part.offset);
    crcs.add(0, {part.memory.get(), part.size});
    object.checksums[part.offset / object.piece_bytes] = crcs.values();
  };
  piece.extents = slice_extents(object.located.extents, piece.offset, piece.offset + piece.size);
  if (!setup_.in_pieces) piece.memory = {object.memory, object.memory.get() + piece.offset};
  if (!piece.memory && !setup_.lends_pieces) piece.memory = allocate(piece.size);
  read(piece);

  // The piece that is read last checks the whole object, and may read it once more.
  if (object.checksums.empty() || ++object.summed_pieces < object.checksums.size()) return;
  const Extent& whole = object.located.extents[0];
  for (bool is_final = setup_.in_pieces;; is_final = true) {
    std::vector<std::uint64_t> crcs;
    for (const auto& some : object.checksums) crcs.insert(crcs.end(), some.begin(), some.end());
    try {
      return origin_.sources()[0]->confirm_read(whole.key, whole.object, object.piece_bytes, crcs);
    } catch (const GarbledRead&) {
      if (is_final) throw;
    }
    for (const auto& part : object.pieces) read(*part);
  }
}

bool Prefetch::is_ready() const {
  if (objects_.empty()) return next_index_ == setup_.end;
  const Object& object = objects_.front();
  if (object.pending == 0 && !unfinished_.contains(object.index)) return true;
  if (!setup_.in_pieces || object.failure || object.pieces.empty()) return false;
  // The last piece is held back until the whole object has been checked.
  const Piece& piece = *object.pieces.front();
  return piece.arrived && piece.offset + piece.size < object.located.size;
}

bool Prefetch::ask() {
  asked_ = true;
  return is_ready();
}

bool Prefetch::wait_for(Duration longest) {
  auto lock = ahead_.lock();
  return ahead_.wait_for(lock, longest, [this] { return ask(); });
}

std::optional<Fetched> Prefetch::next(std::atomic<std::size_t>& finished) {
  auto lock = ahead_.lock();
  ahead_.wait(lock, [this] { return ask(); });
  if (objects_.empty()) return std::nullopt;

  Object& object = objects_.front();
  const std::exception_ptr failure = object.failure;
  const std::uint64_t size = object.located.size;
  Fetched fetched{object.index, 0, size, object.memory, size};
  Instant arrived = object.arrived;
  if (setup_.in_pieces && !failure && !object.pieces.empty()) {
    Piece& piece = *object.pieces.front();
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
  ahead_.wake();
  if (failure) std::rethrow_exception(failure);
  return fetched;
}

}  // namespace railyard
