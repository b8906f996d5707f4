#include "checkpoint/cache_survey.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "checkpoint/container_history.hpp"
#include "checkpoint/flush_session.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/index.hpp"
#include "container/ops/history.hpp"
#include "container/ops/opened_container.hpp"
#include "container/ops/stored_objects.hpp"

namespace railyard::checkpoint {
namespace {

// A live job may remove the files meanwhile.
std::uint64_t bytes_in(const CachedDataset& cached) {
  std::uint64_t bytes = 0;
  ignore_races([&] {
    cached.store().list("", Listing::tree, [&](const ObjectInfo& info) {
      if (info.type == FileType::file) bytes += info.fingerprint.size;
      return true;
    });
  });
  return bytes;
}

CacheEntry entry_by_marks(const Cache::Found& found, const std::string& container,
                          const Context& context) {
  const CachedDataset cached(found.folder, context);
  CacheEntry entry{.folder = found.folder,
                   .container = container,
                   .kind = found.is_copy() ? "copy" : "unfinished",
                   .bytes = bytes_in(cached),
                   .is_durable = found.is_copy(),
                   .is_in_use = CachedDatasetLock::is_held(found.folder)};
  if (!found.dataset) return entry;
  entry.name = found.dataset->name();
  entry.kind = found.dataset->pending_version().kind;
  entry.is_durable = cached.is_marked_saved();
  return entry;
}

// Those that hold what this cache has, so that a node's work does not grow with the job.
std::vector<Extent> stored_extents_of(const Container& container, const VersionRecord& version,
                                      const CachedDataset& cached, const Dataset& dataset) {
  IndexReader index(container.store(), version.tree);
  std::vector<Extent> extents;
  for (const Rank rank : cached.ranks()) {
    for (const FileRange& piece :
         cached.manifest(dataset, rank).value_or(Manifest{}).share.pieces) {
      for (Extent& extent : index.find(piece.entry.path).value_or(IndexEntry{}).extents) {
        if (extent.file_offset < piece.offset + piece.length &&
            piece.offset < extent.file_offset + extent.length)
          extents.push_back(std::move(extent));
      }
    }
  }
  return extents;
}

// A mark is missing if another node has scavenged the dataset, and is wrong if the container has
// been lost since.
void ask_container(EngineHandle& engine, const std::vector<Cache::Found>& found,
                   std::span<CacheEntry> entries) {
  const std::string& location = entries.front().container;
  try {
    OpenedContainer opened(engine, Location::parse(location));
    std::vector<bool> durable;
    durable.reserve(found.size());
    for (const Cache::Found& each : found) {
      const CachedDataset cached(each.folder, engine.context());
      durable.push_back(
          opened.exists &&
          (each.dataset ? is_durable(opened.container, cached, *each.dataset) : each.is_copy()));
    }
    if (opened.exists) opened.container.sync_head();
    for (std::size_t at = 0; at < entries.size(); ++at) entries[at].is_durable = durable[at];
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    const bool is_lost = error.kind() == ErrorKind::damaged || error.kind() == ErrorKind::not_found;
    for (CacheEntry& entry : entries) entry.is_durable = entry.is_durable && !is_lost;
    engine.context().notify(fmt::format(
        "{} {}: {}", is_lost ? "nothing is durable in" : "going by the cache's marks for", location,
        error.what()));
  }
}

}  // namespace

bool is_durable(const Container& container, const CachedDataset& cached, const Dataset& dataset) {
  if (!is_flushed_or_superseded(container, dataset)) return false;
  const auto version = find_version_of(container, dataset);
  if (!version) return true;
  try {
    read_unless_removed(container, *version, [&] {
      require_readable(container, *version,
                       stored_extents_of(container, *version, cached, dataset));
    });
  } catch (const VersionRemoved&) {
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    return false;
  }
  return true;
}

std::vector<CacheEntry> survey_caches(EngineHandle& engine, const std::string& base) {
  const Context& context = engine.context();
  std::vector<CacheEntry> entries;
  for (const Cache& cache : Cache::all_below(base, context)) {
    std::vector<Cache::Found> found = cache.list_datasets(context);
    std::ranges::sort(found, {}, &Cache::Found::number);
    for (const Cache::Found& each : found)
      entries.push_back(entry_by_marks(each, cache.container(), context));
    if (!found.empty() && !cache.container().empty())
      ask_container(engine, found, std::span(entries).last(found.size()));
  }
  std::ranges::stable_sort(entries, {}, &CacheEntry::container);
  return entries;
}

void clean_caches(std::vector<CacheEntry>& entries, const CleanOptions& options,
                  const Context& context) {
  for (CacheEntry& entry : entries) {
    // A job may have started while the container was being asked.
    entry.is_in_use = CachedDatasetLock::is_held(entry.folder);
    entry.is_removed = !entry.is_in_use && (entry.is_durable || options.force);
    if (entry.is_removed && !options.dry_run) CachedDataset(entry.folder, context).remove();
  }
}

}  // namespace railyard::checkpoint
