#pragma once

#include <atomic>
#include <mutex>

#include "checkpoint/container_handle.hpp"

namespace railyard::checkpoint {

/// What one rank knows of how far a dataset has come. It may outlive the job. Thread-safe.
class Outcome {
 public:
  Outcome(std::string name, std::string id, const ContainerConfig& container_config)
      : name_(std::move(name)),
        id_(std::move(id)),
        container_config_{container_config.config, [](std::string_view) {},
                          container_config.container} {}

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] bool is_protected() const { return is_protected_ || is_durable_; }
  /// Only the rank that commits sees that happen, so the others ask the container.
  [[nodiscard]] bool is_durable();
  [[nodiscard]] std::optional<Error> failure() const;

  void set_protected() { is_protected_ = true; }
  void set_durable() { is_durable_ = true; }
  void set_failure(const Error& error);

 private:
  const std::string name_;
  const std::string id_;
  const ContainerConfig container_config_;
  std::atomic<bool> is_protected_ = false;
  std::atomic<bool> is_durable_ = false;
  mutable std::mutex mutex_;
  std::optional<Error> failure_;
};

}  // namespace railyard::checkpoint
