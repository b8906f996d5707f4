#pragma once

#include <map>

#include "container/ops/save.hpp"
#include "support/memory_store.hpp"
#include "support/worker.hpp"

namespace railyard {

/// Each file's size and checksum, and each link's target.
using Contents = std::map<std::string, std::string>;
Contents contents_of(MemoryStore& store);

/// A few small files, an empty one and, where the store has them, a link.
void fill_small(MemoryStore& store, std::uint64_t seed = 0);
/// The files of fill_small(), and one that crosses the rails in three parts and three batches.
void fill_large(MemoryStore& store, std::uint64_t seed = 0);

/// A container in memory, and a source of the other kind (POSIX or S3), so that transfers between
/// them are remote and use small parts.
struct Scene {
  explicit Scene(StoreFlavor flavor, std::uint64_t seed = 1);

  /// Workers that save from a source, and that restore into a target.
  Worker saver(Store& from) { return {simulation, from, store}; }
  Worker saver() { return saver(source); }
  Worker restorer(Store& target) { return {simulation, store, target}; }

  /// The names of the versions, oldest first.
  std::vector<std::string> versions();
  /// Restores a version, or with no name the newest, and returns its files. A failure is returned
  /// as an entry that holds the message.
  Contents restored(const std::string& name = "");

  Simulation simulation;
  MemoryStore source;
  MemoryStore store;
};

WorkerResult save(Worker& worker, const SaveRequest& request);
inline WorkerResult save(Worker&& worker, const SaveRequest& request) {
  return save(worker, request);
}
WorkerResult restore(Worker& worker, const std::string& name = "");
inline WorkerResult restore(Worker&& worker, const std::string& name = "") {
  return restore(worker, name);
}

/// Plants the fault at the worker's Nth request that writes, counted from 0.
void at_write(Worker& worker, std::size_t number, Fault fault);

}  // namespace railyard
