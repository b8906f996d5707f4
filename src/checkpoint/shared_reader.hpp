#pragma once

#include <map>

#include "checkpoint/container_handle.hpp"
#include "checkpoint/read_plan.hpp"
#include "checkpoint/recover.hpp"
#include "container/format/index.hpp"
#include "transfer/memory_sink.hpp"

namespace railyard::checkpoint {

/// Reads ranges of one checkpoint into the memory of a job's ranks, checked. A block comes from a
/// cache if any of the job's nodes has it, and else from the container, and is fetched once however
/// many ranks want it. Calls are collective.
class SharedReader {
 public:
  struct Cached {
    Dataset dataset;
    const Level* level = nullptr;
  };

  /// At least one of `cached` and `version` must be given.
  SharedReader(Collectives& peers, ContainerHandle& handle, std::string name,
               std::optional<Cached> cached, std::optional<VersionRecord> version);

  /// These throw ErrorKind::not_found for a file that the checkpoint lacks.
  std::vector<std::uint64_t> sizes_of(const std::vector<std::string>& paths);
  /// Throws ErrorKind::damaged if some byte is intact nowhere.
  void read(const std::vector<ReadRange>& ranges);

 private:
  using Targets = std::map<std::string, std::vector<MemorySink::Target>>;

  std::map<std::string, FilePlace> survey_cache();
  const FilePlace& place_of(const std::string& path);
  IndexEntry stored_file(const std::string& path);
  void run(const ReadRound& round, const std::vector<ReadRange>& ranges);
  void read_cached(const Targets& targets, const std::map<std::string, std::vector<Rank>>& writers);
  void read_stored(const Targets& targets);
  [[nodiscard]] std::string describe(const std::string& path) const;

  Collectives& peers_;
  ContainerHandle& handle_;
  const std::string name_;
  const std::optional<Cached> cached_;
  const std::optional<VersionRecord> version_;
  std::optional<CachedDataset> folder_;
  std::map<Rank, RankFiles> manifests_;
  std::optional<IndexReader> index_;
  std::map<std::string, FilePlace> places_;  ///< On the leader.
};

}  // namespace railyard::checkpoint
