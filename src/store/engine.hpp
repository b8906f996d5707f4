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

/// One call's use of the process's engine, which owns the memory budget, the connections and their
/// health. The engine starts with the first use. When the last use ends it keeps no thread and no
/// buffer. A forked child leaves its parent's engine untouched and starts its own.
class EngineUse {
 public:
  EngineUse(const Config& config, Tally& tally, std::stop_token stop, Notify notify);
  EngineUse(const EngineUse&) = delete;
  ~EngineUse();

  Context& context() { return context_; }

  /// The store whose root is that folder. It must not outlive this use.
  /// `endpoints`, if any, take the place of the settings'.
  /// With a `group`, what is written in a file system is for that Unix group and nobody else.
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
