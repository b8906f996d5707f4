#pragma once

#include "checkpoint/container_handle.hpp"
#include "railyard/checkpoint.hpp"

namespace railyard::checkpoint {

/// Decides when a job should checkpoint, and when it should stop. Only the leader has one.
class CheckpointPolicy {
 public:
  CheckpointPolicy(const CheckpointOptions& options, const ContainerConfig& container_config,
                   AsyncLogClient& log_client, const Runtime& runtime)
      : options_(options),
        container_config_(container_config),
        log_client_(log_client),
        runtime_(runtime),
        began_(runtime.now()),
        last_end_(began_) {}

  void record_checkpoint(Instant started);
  bool need_checkpoint();
  bool should_exit();
  /// Whether the job's end time has passed. The halt margin is not applied.
  [[nodiscard]] bool is_out_of_time() const;

 private:
  const CheckpointOptions& options_;
  const ContainerConfig& container_config_;
  AsyncLogClient& log_client_;
  const Runtime& runtime_;
  Instant began_;
  Instant last_end_;
  Duration spent_{};
  std::uint64_t checkpoints_ = 0;
  std::uint64_t calls_ = 0;
  Halt halt_;
  std::optional<Instant> last_poll_;
};

}  // namespace railyard::checkpoint
