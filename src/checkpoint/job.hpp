#pragma once

#include <atomic>
#include <optional>

#include "checkpoint/output.hpp"
#include "checkpoint/policy.hpp"

namespace railyard::checkpoint {

/// The implementation of one rank's Checkpointer. railyard/checkpoint.hpp documents the calls.
class Job {
 public:
  Job(Collectives peers, CheckpointOptions options, ContainerConfig container_config,
      const std::string& node);

  std::string start_output(std::string_view name, Purpose purpose, std::string_view unnamed_stem);
  bool complete_output(bool valid);
  std::optional<std::string> have_restart();
  std::string start_restart();
  bool complete_restart(bool valid);
  /// Whether an output or a restart is under way. At other times, route() returns the name itself.
  [[nodiscard]] bool is_in_phase() const { return output_ || reading_ != nullptr; }
  std::string route(std::string_view name);
  std::string folder();
  bool need_checkpoint();
  bool should_exit();
  void set_current(std::string_view name);
  void remove(std::string_view name, bool leave_files);
  void wait();
  void finish();

 private:
  void require_no_phase(std::string_view call) const;
  void leave_files_of(const VersionRecord& version, bool is_routed);
  [[nodiscard]] std::uint32_t level_for(const DatasetTag& tag, bool is_output) const;
  [[nodiscard]] std::optional<std::string> below_prefix(std::string_view name) const;
  AsyncLogClient* log_client() { return log_client_ ? &*log_client_ : nullptr; }

  Collectives peers_;
  CheckpointOptions options_;
  ContainerConfig container_config_;
  ContainerHandle handle_;
  std::vector<Level> levels_;
  std::optional<AsyncLogClient> log_client_;
  std::optional<CheckpointPolicy> policy_;
  CacheSpace space_;
  CacheManager cache_manager_;
  JobContext job_context_;
  std::optional<Restart> restart_;
  std::string run_;
  Counts counts_;
  std::optional<Output> output_;
  bool has_failed_to_start_ = false;
  std::atomic<bool> has_routed_ = false;  ///< In any output or restart of this run.
  Instant output_began_;
  Restart::Offer* reading_ = nullptr;
};

/// Collective. Validates rank 0's options and returns them on every rank, with the container and
/// the prefix made absolute. Each rank keeps its own cache folders and failure groups.
CheckpointOptions agree_on_options(Collectives& peers, CheckpointOptions options,
                                   const Environment& environment);

}  // namespace railyard::checkpoint
