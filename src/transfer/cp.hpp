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

  struct Outcome {
    Failures failures;
    std::optional<Error> error;  ///< Sums up the failures, if there are any.
    std::uint64_t deleted = 0;
  };

  /// Finds the sources, of which there must be at least one, and gives each its path. Only reads.
  /// `options` must outlive this object.
  Cp(EngineHandle& engine, const std::vector<std::string>& sources, const Location& destination,
     const CopyOptions& options, const Find& find_source);

  /// The folder that all the copies land in.
  [[nodiscard]] const Location& folder() const { return list_.folder; }

  /// Call before any run.
  void refuse_harm_to_sources() const;

  /// The dry run.
  [[nodiscard]] Outcome preview(const PlanGuard& guard) const;
  [[nodiscard]] Outcome run_alone(const PlanGuard& guard) const;
  /// The worker that ends the copy gets its outcome. If that has an error, the others throw it.
  [[nodiscard]] Outcome run_with_crew(const WorkerSetup& worker, const PlanGuard& guard) const;

 private:
  class CrewCopy;

  void add_source(const Location& source, bool is_only, const Find& find_source);
  [[nodiscard]] bool is_one_file() const;
  std::unique_ptr<Plan> make_plan(Store& destination, const PlanGuard& guard,
                                  Failures& failures) const;
  [[nodiscard]] Outcome conclude(const Plan& plan, Store& destination, Failures failures) const;

  EngineHandle& engine_;
  const CopyOptions& options_;
  CopyList list_;
};

/// Whether any object lies below the store's prefix. False if the credentials may not list, as they
/// can still upload one object.
bool is_known_prefix(Store& store);

}  // namespace railyard
