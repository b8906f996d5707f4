#pragma once

#include "cluster/rendezvous.hpp"
#include "railyard/client.hpp"
#include "railyard/error.hpp"
#include "transfer/copy_list.hpp"

namespace railyard {

/// One `cp`: decides where each source lands, and copies alone or with a crew.
class Cp {
 public:
  /// Returns what is at a location, with an empty key for a folder, or throws.
  using Find = std::function<ObjectInfo(const Location&)>;

  /// Finds the sources, of which there must be at least one, and gives each its path. Only reads.
  Cp(EngineHandle& engine, const std::vector<std::string>& sources, const Location& destination,
     const CopyOptions& options, const Find& find_source);

  /// The folder that all the copies land in.
  [[nodiscard]] const Location& folder() const { return list_.folder; }

  /// Call before either run.
  void refuse_copy_onto_itself() const;

  void run_alone(const PlanGuard& guard) const;
  void run_with_crew(const WorkerSetup& worker, const PlanGuard& guard) const;

 private:
  void add_source(const Location& source, const CopyOptions& options, const Find& find_source);

  EngineHandle& engine_;
  CopyList list_;
  std::optional<Error> failure_;
};

}  // namespace railyard
