#pragma once

#include <map>
#include <memory>

#include "base/config.hpp"
#include "io/context.hpp"
#include "io/executor.hpp"
#include "store/location.hpp"
#include "store/store.hpp"

namespace railyard {

namespace s3 {
class S3Client;
}

/// One call's handle on the process's engine, which is the Executor, the connections and
/// their health. The engine starts with the first handle. After the last handle is destroyed, it
/// keeps no thread and no buffer. A forked child leaves its parent's engine untouched and starts
/// its own.
class EngineHandle {
 public:
  EngineHandle(const Config& config, ProgressCounters& counters, std::stop_token stop,
               Notify notify);
  EngineHandle(const EngineHandle&) = delete;
  ~EngineHandle();

  Context& context() { return context_; }

  /// Opens the store whose root is `folder`. The store must not outlive this handle. `endpoints`,
  /// if not empty, replace those of the settings. With a `group`, only that Unix group gets access
  /// to what is written in a file system.
  std::unique_ptr<Store> open(const Location& folder, const std::string& endpoints = {},
                              std::optional<std::uint32_t> group = {});

  [[nodiscard]] const Config& config() const { return config_; }
  s3::S3Client& s3_client(const std::string& endpoints = {});

 private:
  struct Engine;

  const Config& config_;
  Executor::Lease executor_;
  Engine& engine_;
  Logger logger_;
  Context context_;
  std::map<std::string, std::shared_ptr<s3::S3Client>> clients_;
};

}  // namespace railyard
