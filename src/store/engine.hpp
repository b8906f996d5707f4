#pragma once

#include <map>
#include <memory>

#include "base/config.hpp"
#include "io/context.hpp"
#include "store/location.hpp"
#include "store/store.hpp"

namespace railyard {

namespace s3 {
class Account;
}

/// One call's handle on the process's engine, which owns the memory budget, the connections and
/// their health. The engine starts with the first handle. After the last handle is destroyed, it
/// keeps no thread and no buffer. A forked child leaves its parent's engine untouched and starts
/// its own.
class EngineUse {
 public:
  EngineUse(const Config& config, Tally& tally, std::stop_token stop, Notify notify);
  EngineUse(const EngineUse&) = delete;
  ~EngineUse();

  Context& context() { return context_; }

  /// Opens the store whose root is `folder`. The store must not outlive this handle. `endpoints`,
  /// if not empty, replace those of the settings. With a `group`, only that Unix group gets access
  /// to what is written in a file system.
  std::unique_ptr<Store> open(const Location& folder, const std::string& endpoints = {},
                              std::optional<std::uint32_t> group = {});

  [[nodiscard]] const Config& config() const { return config_; }
  s3::Account& account(const std::string& endpoints = {});

 private:
  struct Engine;

  const Config& config_;
  Engine& engine_;
  Context context_;
  std::map<std::string, std::shared_ptr<s3::Account>> accounts_;
};

}  // namespace railyard
