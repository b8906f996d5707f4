#include "checkpoint/cache_space.hpp"

#include <algorithm>

#include "cluster/rendezvous.hpp"

namespace railyard::checkpoint {
namespace {

// Lets the node's other ranks leave the collective call before the removal competes with them.
constexpr Duration head_start = 20ms;

}  // namespace

void CacheSpace::use(const std::string& folder) {
  spare(folder);
  locks_.try_emplace(folder, folder);
}

void CacheSpace::inherit(const std::string& folder, std::optional<Dataset> dataset) {
  spare(folder);
  inherited_.push_back({folder, std::move(dataset)});
}

void CacheSpace::use_for_copy(const std::string& folder) {
  use(folder);
  inherited_.push_back({.folder = folder, .is_copy = true});
}

void CacheSpace::spare(const std::string& folder) {
  std::erase_if(inherited_, [&](const Inherited& shelf) { return shelf.folder == folder; });
}

void CacheSpace::remove_if(const std::function<bool(const Inherited&)>& is_chosen) {
  for (const Inherited& shelf : std::vector(inherited_)) {
    if (is_chosen(shelf)) remove(shelf.folder);
  }
}

void CacheSpace::remove_inherited(const std::string& below) {
  remove_if(
      [&](const Inherited& shelf) { return shelf.is_copy || shelf.folder.starts_with(below); });
}

void CacheSpace::remove_copies() {
  remove_if([](const Inherited& shelf) { return shelf.is_copy; });
}

void CacheSpace::trim_inherited(const Cache& cache, std::size_t most,
                                const std::vector<std::string>& in_use) {
  const auto worth = [&](const Inherited& shelf) {
    const Dataset dataset = shelf.dataset.value_or(Dataset{});
    const bool is_only_copy = dataset.bytes > 0 && std::ranges::count(in_use, dataset.id) == 0;
    return std::tuple(is_only_copy, shelf.is_copy, dataset.age());
  };
  std::vector<Inherited> here;
  std::ranges::copy_if(inherited_, std::back_inserter(here), [&](const Inherited& shelf) {
    return shelf.folder.starts_with(cache.folder());
  });
  std::ranges::sort(here, {}, worth);
  for (std::size_t index = 0; index + most < here.size(); ++index) remove(here[index].folder);
}

bool CacheSpace::start_removal(const std::string& folder, void (Shelf::*removal)() const) {
  spare(folder);
  locks_.erase(folder);
  if (ShelfLock::is_held(folder)) return false;
  try_to(context_, "free the cache", [&] { Shelf(folder, context_).condemn(); });
  removal_ = remover_.post([this, folder, removal, start = context_.runtime.now() + head_start] {
    context_.runtime.sleep(std::max<Duration>(start - context_.runtime.now(), 0s), {});
    try_to(context_, "free the cache", [&] { (Shelf(folder, context_).*removal)(); });
  });
  return true;
}

void CacheSpace::remove(const std::string& folder) { start_removal(folder, &Shelf::remove); }

void CacheSpace::abandon(const std::string& folder) {
  remove(folder);
  inherit(folder, std::nullopt);
}

void CacheSpace::recycle(const std::string& folder, std::uint32_t level) {
  if (stripped_.contains(level)) return remove(folder);
  if (start_removal(folder, &Shelf::strip)) stripped_[level] = folder;
}

void CacheSpace::await_removals() const {
  if (removal_.valid()) removal_.wait();
}

void CacheSpace::prepare(const std::string& next, std::uint32_t level) {
  await_removals();
  const auto left = stripped_.extract(level);
  if (!left) return;
  const Shelf stripped(left.mapped(), context_);
  Shelf(next, context_).take_parity_files(stripped);
  try_to(context_, "free the cache", [&] { stripped.remove(); });
}

void CacheSpace::finish() {
  for (const auto& [level, folder] : std::exchange(stripped_, {})) remove(folder);
  await_removals();
}

}  // namespace railyard::checkpoint
