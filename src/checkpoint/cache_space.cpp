#include "checkpoint/cache_space.hpp"

#include <algorithm>

#include "cluster/rendezvous.hpp"

namespace railyard::checkpoint {
namespace {

// Lets the node's other ranks leave the collective call before the removal competes with them.
constexpr Duration removal_delay = 20ms;

}  // namespace

void CacheSpace::use(const std::string& folder) {
  retain(folder);
  locks_.try_emplace(folder, folder);
}

void CacheSpace::inherit(const std::string& folder, std::optional<Dataset> dataset) {
  retain(folder);
  inherited_.push_back({folder, std::move(dataset)});
}

void CacheSpace::use_for_copy(const std::string& folder) {
  use(folder);
  inherited_.push_back({.folder = folder, .is_copy = true});
}

void CacheSpace::retain(const std::string& folder) {
  std::erase_if(inherited_, [&](const Inherited& inherited) { return inherited.folder == folder; });
}

void CacheSpace::remove_if(const std::function<bool(const Inherited&)>& is_chosen) {
  for (const Inherited& inherited : std::vector(inherited_)) {
    if (is_chosen(inherited)) remove(inherited.folder);
  }
}

void CacheSpace::remove_inherited(const std::string& below) {
  remove_if([&](const Inherited& inherited) {
    return inherited.is_copy || inherited.folder.starts_with(below);
  });
}

void CacheSpace::remove_copies() {
  remove_if([](const Inherited& inherited) { return inherited.is_copy; });
}

void CacheSpace::trim_inherited(const Cache& cache, std::size_t max_count,
                                const std::vector<std::string>& in_use) {
  const auto worth = [&](const Inherited& inherited) {
    const Dataset dataset = inherited.dataset.value_or(Dataset{});
    const bool is_only_copy = dataset.bytes > 0 && std::ranges::count(in_use, dataset.id) == 0;
    return std::tuple(is_only_copy, inherited.is_copy, dataset.age());
  };
  std::vector<Inherited> here;
  std::ranges::copy_if(inherited_, std::back_inserter(here), [&](const Inherited& inherited) {
    return inherited.folder.starts_with(cache.folder());
  });
  std::ranges::sort(here, {}, worth);
  for (std::size_t index = 0; index + max_count < here.size(); ++index) remove(here[index].folder);
}

void CacheSpace::trim_older(const Cache& cache, std::size_t max_count, const Dataset& dataset) {
  std::map<decltype(dataset.age()), std::string> older;
  for (const auto& [folder, other, is_copy] : inherited_) {
    if (other && other->age() < dataset.age() && dataset.can_succeed(*other) &&
        folder.starts_with(cache.folder()))
      older.emplace(other->age(), folder);
  }
  for (; older.size() > max_count; older.erase(older.begin())) remove(older.begin()->second);
}

bool CacheSpace::start_removal(const std::string& folder, void (CachedDataset::*removal)() const) {
  retain(folder);
  locks_.erase(folder);
  if (CachedDatasetLock::is_held(folder)) return false;
  best_effort(context_, "free the cache", [&] { CachedDataset(folder, context_).invalidate(); });
  removal_ = remover_.post([this, folder, removal, start = context_.runtime.now() + removal_delay,
                            end_of_delay = end_of_delay_.get_token()] {
    while (!end_of_delay.stop_requested() && context_.runtime.now() < start)
      context_.runtime.sleep(1ms, {});
    best_effort(context_, "free the cache", [&] { (CachedDataset(folder, context_).*removal)(); });
  });
  return true;
}

void CacheSpace::remove(const std::string& folder) {
  start_removal(folder, &CachedDataset::remove);
}

void CacheSpace::abandon(const std::string& folder) {
  remove(folder);
  inherit(folder, std::nullopt);
}

void CacheSpace::recycle(const std::string& folder, std::uint32_t level, bool keeps_files) {
  if (recycled_.contains(level)) return remove(folder);
  if (start_removal(folder,
                    keeps_files ? &CachedDataset::invalidate : &CachedDataset::recycle_parity))
    recycled_[level] = folder;
}

void CacheSpace::await_removals() {
  std::exchange(end_of_delay_, {}).request_stop();
  if (removal_.valid()) removal_.wait();
}

void CacheSpace::prepare(const std::string& next, std::uint32_t level) {
  await_removals();
  const auto left = recycled_.extract(level);
  if (!left) return;
  const CachedDataset recycled(left.mapped(), context_);
  CachedDataset(next, context_).take_recycled(recycled);
  best_effort(context_, "free the cache", [&] { recycled.remove(); });
}

void CacheSpace::finish() {
  for (const auto& [level, folder] : std::exchange(recycled_, {})) remove(folder);
  await_removals();
}

}  // namespace railyard::checkpoint
