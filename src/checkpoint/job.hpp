#pragma once

#include <atomic>
#include <optional>

#include "checkpoint/job_log.hpp"
#include "checkpoint/policy.hpp"
#include "checkpoint/protector.hpp"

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
  void wait_until_protected();
  void wait_until_durable(Outcome& outcome);

  // Checkpoints from memory: job_buffers.cpp. internal.hpp documents the steps.
  std::shared_ptr<Outcome> save(std::string_view name, const std::vector<NamedBuffer>& buffers,
                                const AttributeMap& attributes);
  void start_save(std::string_view name, const AttributeMap& attributes);
  std::vector<std::shared_ptr<internal::MappedFile>> map_files(
      const std::vector<internal::FileSize>& files);
  std::shared_ptr<Outcome> finish_save(std::function<void(const internal::PutFile&)> rest);
  std::optional<std::string> load(const std::vector<BufferToFill>& buffers, std::string_view name);
  std::optional<std::string> start_load(std::string_view name);
  std::vector<std::uint64_t> sizes_of(const std::vector<std::string>& paths);
  void read(const std::vector<ReadRange>& ranges);
  bool finish_load(std::string_view failure);
  /// Only for use in an output or a restart, when nothing else is using it.
  Collectives& peers();

 private:
  /// Call at the start of each collective call that is not part of an output or a restart.
  void begin_call(std::string_view call, const Protector::Excuse& excuse = {});
  void await_protection(std::string_view call);
  bool poll(bool (CheckpointPolicy::*question)());
  std::string start_dataset(std::string_view name, Purpose purpose, std::string_view unnamed_stem,
                            const AttributeMap* attributes_of_save);
  void protect(const std::function<void()>& rest);
  void end_restart(const Restart::Offer& offer);
  void use_reader(const std::function<void(SharedReader&)>& step);
  void leave_files_of(const VersionRecord& version, bool is_routed);
  [[nodiscard]] std::uint32_t level_for(const DatasetTag& tag, bool is_output) const;
  [[nodiscard]] std::optional<std::string> below_prefix(std::string_view name) const;
  AsyncLogClient* log_client() { return log_client_ ? &*log_client_ : nullptr; }

  /// For the questions that an application asks at every step, which must not wait for `peers_`.
  Collectives polling_peers_;
  std::optional<Collectives> duplicate_peers_;
  Collectives& peers_;
  CheckpointOptions options_;
  ContainerConfig container_config_;
  ContainerHandle handle_;
  JobLog log_;
  std::vector<Level> levels_;
  std::optional<AsyncLogClient> log_client_;
  std::optional<CheckpointPolicy> policy_;
  CacheSpace space_;
  CacheManager cache_manager_;
  JobContext job_context_;
  std::optional<Restart> restart_;
  std::string run_;
  std::string mount_point_;  ///< Of the container.
  Counts counts_;
  MappedFiles mapped_files_;
  std::shared_ptr<Output> output_;
  bool has_failed_to_start_ = false;
  bool has_restarted_ = false;
  std::atomic<bool> has_routed_ = false;  ///< In any output or restart of this run.
  Instant output_began_;
  Restart::Offer* reading_ = nullptr;
  std::optional<Restart::Offer> named_offer_;
  std::optional<Error> read_failure_;
  std::string last_name_;  ///< Of the checkpoint that this run has last written or restarted from.
  std::optional<Protector> protector_;
};

/// Collective. Validates rank 0's options and returns them on every rank, with the container and
/// the prefix made absolute. Each rank keeps its own cache folders and failure groups.
CheckpointOptions agree_on_options(Collectives& peers, CheckpointOptions options,
                                   const Environment& environment);

}  // namespace railyard::checkpoint
