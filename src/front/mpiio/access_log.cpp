#include "front/mpiio/access_log.hpp"

#include <algorithm>
#include <chrono>

namespace railyard::mpiio {
namespace {

// HDF5 reads up to this much for metadata whose length it does not know yet, and so runs into other
// ranks' data. It writes each piece of metadata whole, so only such a read's first byte is logged.
constexpr std::uint64_t max_speculative_read_bytes = 4096;
constexpr std::size_t max_reads = 1 << 19;
// Clocks are slewed by at most 500 parts in a million.
constexpr std::int64_t slewed_by_one_in = 2000;

}  // namespace

std::int64_t AccessLog::now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void AccessLog::restart(std::int64_t entered_ns, std::int64_t left_ns) {
  const std::lock_guard lock(mutex_);
  entered_ns_ = entered_ns;
  left_ns_ = left_ns;
  writes_.clear();
  reads_.clear();
}

void AccessLog::forget_reads() {
  const std::lock_guard lock(mutex_);
  reads_.clear();
}

void AccessLog::begin_round() {
  const std::lock_guard lock(mutex_);
  ++round_;
}

void AccessLog::note_write(internal::Range range) {
  if (range.from == range.to) return;
  const std::lock_guard lock(mutex_);
  const std::int64_t passed_ns = now_ns() - left_ns_;
  const std::int64_t began_ns = passed_ns - passed_ns / slewed_by_one_in;
  std::vector<Write> overlapped;
  for (auto old = writes_.upper_bound(range.from);
       old != writes_.end() && old->second.range.from < range.to; old = writes_.erase(old)) {
    overlapped.push_back(old->second);
  }
  for (const auto& [was, round, first_round, first_ns] : overlapped) {
    const internal::Range both{std::max(was.from, range.from), std::min(was.to, range.to)};
    add_write({{range.from, both.from}, round_, round_, began_ns});
    add_write({{was.from, both.from}, round, first_round, first_ns});
    add_write({both, round_, first_round, first_ns});
    add_write({{both.to, was.to}, round, first_round, first_ns});
    range.from = both.to;
  }
  add_write({range, round_, round_, began_ns});
}

// Merges the write with an adjacent one before it from the same rounds, so that sequential writes
// take one entry.
void AccessLog::add_write(Write write) {
  if (write.range.from == write.range.to) return;
  const auto before = writes_.find(write.range.from);
  if (before != writes_.end() && before->second.round == write.round &&
      before->second.first_round == write.first_round) {
    write.range.from = before->second.range.from;
    write.first_ns = std::min(write.first_ns, before->second.first_ns);
    writes_.erase(before);
  }
  writes_[write.range.to] = write;
}

void AccessLog::note_read(internal::Range range) {
  if (range.to - range.from <= max_speculative_read_bytes)
    range.to = std::min(range.to, range.from + 1);
  const std::lock_guard lock(mutex_);
  const std::int64_t passed_ns = now_ns() - entered_ns_;
  const auto note_until = [&](std::uint64_t end, std::uint64_t own_round) {
    end = std::min(end, range.to);
    if (end <= range.from) return;
    add_read({{range.from, end}, own_round, round_, passed_ns + passed_ns / slewed_by_one_in});
    range.from = end;
  };
  for (auto own = writes_.upper_bound(range.from); own != writes_.end() && range.from < range.to;
       ++own) {
    note_until(own->second.range.from, 0);
    note_until(own->second.range.to, own->second.round);
  }
  note_until(range.to, 0);
}

// At max_reads, adjacent reads are merged in pairs. That may report a false conflict, but never
// hides a real one.
void AccessLog::add_read(const Read& read) {
  if (reads_.size() == max_reads) {
    std::ranges::sort(reads_, {}, [](const Read& each) { return each.range.from; });
    for (std::size_t index = 0; index < max_reads / 2; ++index) {
      const Read first = reads_[2 * index];
      const Read second = reads_[2 * index + 1];
      reads_[index] = {{first.range.from, std::max(first.range.to, second.range.to)},
                       std::min(first.own_round, second.own_round),
                       std::max(first.round, second.round),
                       std::max(first.last_ns, second.last_ns)};
    }
    reads_.resize(max_reads / 2);
  }
  reads_.push_back(read);
}

bool AccessLog::has_writes() const {
  const std::lock_guard lock(mutex_);
  return !writes_.empty();
}

std::vector<AccessLog::Write> AccessLog::writes() const {
  const std::lock_guard lock(mutex_);
  std::vector<Write> all;
  all.reserve(writes_.size());
  for (const auto& [end, write] : writes_) all.push_back(write);
  return all;
}

AccessLog::Conflicts AccessLog::compare(std::span<const Write> others) const {
  const std::lock_guard lock(mutex_);
  std::vector<Read> reads = reads_;
  std::ranges::sort(reads, {}, [](const Read& read) { return read.range.from; });
  std::vector<std::uint64_t> reach;
  reach.reserve(reads.size());
  for (const Read& read : reads) {
    reach.push_back(std::max(reach.empty() ? 0 : reach.back(), read.range.to));
  }

  Conflicts found;
  for (const Write& other : others) {
    const auto [from, to] = other.range;
    for (auto own = writes_.upper_bound(from); own != writes_.end() && own->second.range.from < to;
         ++own) {
      const auto& [range, round, first_round, first_ns] = own->second;
      const internal::Range both{std::max(from, range.from), std::min(to, range.to)};
      if (round < other.round) found.overwritten.add(both.from, both.to);
      if (round == other.round) found.contested.add(both.from, both.to);
    }
    for (auto read = reads.begin() + (std::ranges::upper_bound(reach, from) - reach.begin());
         !found.stale && read != reads.end() && read->range.from < to; ++read) {
      const bool came_first = read->round < other.first_round ||
                              (read->round == other.first_round && read->last_ns < other.first_ns);
      if (read->range.to > from && read->own_round < other.round && !came_first) {
        found.stale = std::max(from, read->range.from);
      }
    }
  }
  found.contested = found.contested.without(found.overwritten);
  return found;
}

}  // namespace railyard::mpiio
