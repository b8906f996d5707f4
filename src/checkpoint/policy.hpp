#pragma once

#include "checkpoint/container_handle.hpp"
#include "railyard/checkpoint.hpp"

namespace railyard::checkpoint {

/// Decides when a job should checkpoint, and when it should stop. Only the leader has one.
class Pace {
 public:
  Pace(const CheckpointOptions& options, const Site& site, Liaison& liaison, const Runtime& runtime)
      : options_(options),
        site_(site),
        liaison_(liaison),
        runtime_(runtime),
        began_(runtime.now()),
        last_end_(began_) {}

  void note_checkpoint(Instant started);
  bool need_checkpoint();
  bool should_exit();
  /// Whether the job's end time has passed. The halt margin is not applied.
  [[nodiscard]] bool is_out_of_time() const;

 private:
  const CheckpointOptions& options_;
  const Site& site_;
  Liaison& liaison_;
  const Runtime& runtime_;
  Instant began_;
  Instant last_end_;
  Duration spent_{};
  std::uint64_t checkpoints_ = 0;
  std::uint64_t calls_ = 0;
  Halt halt_;
  std::optional<Instant> looked_;
};

}  // namespace railyard::checkpoint
