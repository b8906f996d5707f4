#include "fs/group_view.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/parallel.hpp"

namespace railyard::fs {

std::uint64_t GroupView::open_batch() {
  const Lock lock(mutex_);
  return open_batch_;
}

void GroupView::write(const Access& /*access*/, const StampedRange& range, std::string_view bytes) {
  session_.write(inode_, range.from, bytes);
  const Lock lock(mutex_);
  open_ranges_.add(range);
}

WriteBatch GroupView::close_batch(std::unique_lock<std::shared_mutex>& alone, bool lets_others_in) {
  Lock lock(mutex_);
  WriteBatch batch{std::exchange(open_ranges_, {}).ranges()};
  ++open_batch_;
  if (failure_) std::rethrow_exception(failure_);
  // Before the upload: if that fails in settle(), the next call takes these writes with no ranges.
  for (const StampedRange& range : batch.ranges) own_ranges_.add(range);
  lock.unlock();

  const std::size_t count = session_.seal(inode_);
  if (lets_others_in) alone.unlock();
  session_.await_sealed(inode_, count);

  lock.lock();
  batch.writes = session_.queue_sealed(inode_, count, shown_.add(batch.ranges));
  own_writes_.insert(own_writes_.end(), batch.writes.begin(), batch.writes.end());
  return batch;
}

void GroupView::publish_next() {
  std::unique_lock alone(accessing_);
  const std::uint64_t number = open_batch();
  const auto note_failure = [&] {
    const Lock lock(mutex_);
    if (!failure_) failure_ = std::current_exception();
  };
  WriteBatch batch;
  try {
    batch = close_batch(alone, true);
  } catch (const std::exception& error) {
    batch.failure = error.what();
    note_failure();
  }
  if (alone) alone.unlock();
  try {
    folder_.put_batch(number, batch);
  } catch (const std::exception&) {
    note_failure();
  }
}

void GroupView::publish(std::uint64_t batch) {
  const Lock lock(mutex_);
  // A batch that is no longer open is already on its way.
  if (batch < open_batch_ || batch <= requested_batch_) return;
  published_ = publisher_.post([this] { publish_next(); });
  requested_batch_ = batch;
}

void GroupView::await_idle() {
  Lock lock(mutex_);
  const std::shared_future<void> published = published_;
  lock.unlock();
  if (published.valid()) published.wait();
}

void GroupView::await_publishing() {
  await_idle();
  const Lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void GroupView::note(const Announcement& announcement) {
  const auto& [rank, first_batch, last_batch, extent] = announcement;
  if (rank == rank_) return;
  const Lock lock(mutex_);
  announced_end_ = std::max(announced_end_, extent.to);
  for (std::uint64_t batch = first_batch; batch <= last_batch; ++batch) {
    if (fetched_.contains({rank, batch})) continue;
    internal::Range& known = announced_.try_emplace({rank, batch}, extent).first->second;
    known = {std::min(known.from, extent.from), std::max(known.to, extent.to)};
  }
}

std::uint64_t GroupView::announced_end() {
  const Lock lock(mutex_);
  return announced_end_;
}

void GroupView::fetch(internal::Range range) {
  Lock lock(mutex_);
  std::vector<BatchId> needed;
  for (const auto& [id, extent] : announced_) {
    if (extent.from < range.to && range.from < extent.to) needed.push_back(id);
  }
  lock.unlock();
  if (needed.empty()) return;

  std::vector<WriteBatch> batches(needed.size());
  parallel_for(needed.size(), session_.store().traits().concurrency, [&](std::size_t index) {
    batches[index] = folder_.await_batch(needed[index].first, needed[index].second);
  });
  // Until they are uploaded, this rank's older writes would hide these.
  await_publishing();

  lock.lock();
  for (WriteBatch& batch : batches)
    session_.queue_writes(writes_outside(std::move(batch.writes), shown_.add(batch.ranges)), false);
  for (const BatchId& id : needed) {
    announced_.erase(id);
    fetched_.insert(id);
  }
}

void GroupView::settle(checkpoint::Collectives& collectives, const std::function<void()>& join) {
  std::unique_lock alone(accessing_, std::defer_lock);
  collectives.run_all([&] {
    await_publishing();
    alone.lock();
    close_batch(alone, false);
  });
  const auto all = collectives.gather(own_ranges_.ranges());
  const auto lost = collectives.scatter<std::vector<internal::Range>>([&] {
    WriteOrder order;
    for (const auto& ranges : all) order.add(ranges);
    std::vector<std::vector<internal::Range>> lost_by_rank(all.size());
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      for (const auto& [from, to] : order.overwritten(all[rank]))
        lost_by_rank[rank].push_back({from, to});
    }
    return lost_by_rank;
  });
  RangeSet overwritten;
  for (const auto& [from, to] : lost) overwritten.add(from, to);

  Lock lock(mutex_);
  session_.queue_writes(writes_outside(std::exchange(own_writes_, {}), overwritten), true);
  shown_ = own_ranges_ = {};
  announced_.clear();
  fetched_.clear();
  announced_end_ = 0;
  lock.unlock();
  join();
}

}  // namespace railyard::fs
