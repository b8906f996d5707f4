#include "store/listing_sorter.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/codec.hpp"

namespace railyard {
namespace {

// A merge holds one chunk of each run.
constexpr std::size_t entries_in_a_chunk = 64;

class SortedRun {
 public:
  SortedRun(const SpillVector& chunks, std::size_t first, std::size_t end)
      : chunks_(chunks), next_chunk_(first), end_(end) {}

  std::optional<ObjectInfo> next() {
    if (taken_ == chunk_.size()) {
      if (next_chunk_ == end_) return std::nullopt;
      chunk_ = decode<std::vector<ObjectInfo>>(chunks_.at(next_chunk_++), "a spilled listing");
      taken_ = 0;
    }
    return std::move(chunk_[taken_++]);
  }

 private:
  const SpillVector& chunks_;
  std::size_t next_chunk_;
  std::size_t end_;
  std::vector<ObjectInfo> chunk_;
  std::size_t taken_ = 0;
};

void sort_unique(std::vector<ObjectInfo>& entries) {
  if (!std::ranges::is_sorted(entries, {}, &ObjectInfo::key))
    std::ranges::sort(entries, {}, &ObjectInfo::key);
  entries.erase(std::ranges::unique(entries, {}, &ObjectInfo::key).begin(), entries.end());
}

}  // namespace

void ListingSorter::add(ObjectInfo info) {
  held_bytes_ += sizeof info + info.key.size() + info.fingerprint.tag.size();
  held_.push_back(std::move(info));
  if (held_bytes_ > memory_bytes_) spill();
}

void ListingSorter::spill() {
  if (held_.empty()) return;
  sort_unique(held_);
  if (run_ends_.empty() || held_.front().key <= last_spilled_key_) run_ends_.emplace_back();
  last_spilled_key_ = held_.back().key;
  std::vector<ObjectInfo> chunk;
  for (ObjectInfo& info : held_) {
    chunk.push_back(std::move(info));
    if (chunk.size() == entries_in_a_chunk) chunks_.append(encode(std::exchange(chunk, {})));
  }
  if (!chunk.empty()) chunks_.append(encode(chunk));
  run_ends_.back() = chunks_.size();
  held_.clear();
  held_bytes_ = 0;
}

void ListingSorter::visit_sorted(const Store::Visitor& visit) {
  if (run_ends_.empty()) {
    sort_unique(held_);
    for (const ObjectInfo& info : held_) {
      if (!visit(info)) break;
    }
    return;
  }
  spill();

  // The next entry of each run. A run skips a key that another run offers too.
  std::map<std::string, std::pair<ObjectInfo, SortedRun*>> heads;
  const auto advance = [&](SortedRun& run) {
    while (auto info = run.next()) {
      std::string key = info->key;
      if (heads.try_emplace(std::move(key), std::move(*info), &run).second) return;
    }
  };
  std::vector<SortedRun> runs;
  runs.reserve(run_ends_.size());
  std::size_t first = 0;
  for (const std::size_t end : run_ends_)
    advance(runs.emplace_back(chunks_, std::exchange(first, end), end));
  while (!heads.empty()) {
    const auto least = heads.extract(heads.begin());
    if (!visit(least.mapped().first)) return;
    advance(*least.mapped().second);
  }
}

}  // namespace railyard
