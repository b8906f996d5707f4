#include "store/engine.hpp"

#include <algorithm>
#include <list>

#include "base/per_process.hpp"
#include "io/budget.hpp"
#include "store/posix/posix_store.hpp"
#include "store/s3/s3_client.hpp"
#include "store/s3/s3_store.hpp"

namespace railyard {
namespace {

constexpr std::size_t most_accounts_kept = 8;

bool same_settings(const Settings& left, const Settings& right) {
  return left.environment() == right.environment() &&
         std::ranges::all_of(Settings::all(), [&](const SettingInfo& setting) {
           return left.get(setting.name).text == right.get(setting.name).text;
         });
}

}  // namespace

struct EngineUse::Engine {
  Budget& budget = process_wide<Budget>();
  std::mutex mutex;
  std::size_t uses = 0;
  std::uint64_t budget_bytes = 0;
  std::list<std::shared_ptr<s3::Account>> accounts;
};

EngineUse::EngineUse(const Config& config, Tally& tally, std::stop_token stop, Notify notify)
    : config_(config),
      engine_(process_wide<Engine>()),
      context_{system_runtime(), engine_.budget.buffers(), tally, std::move(stop),
               std::move(notify)} {
  const std::lock_guard lock(engine_.mutex);
  // Calls that overlap share the largest of their budgets.
  if (engine_.uses++ == 0) engine_.budget_bytes = 0;
  engine_.budget_bytes = std::max(engine_.budget_bytes, config.memory_bytes);
  engine_.budget.set_total(engine_.budget_bytes);
}

EngineUse::~EngineUse() {
  const std::lock_guard lock(engine_.mutex);
  if (--engine_.uses > 0) return;
  engine_.budget.buffers().trim();
  for (const auto& account : engine_.accounts) account->rest();
}

s3::Account& EngineUse::account(const std::string& endpoints) {
  const std::lock_guard lock(engine_.mutex);
  auto& own = accounts_[endpoints];
  if (own) return *own;
  Config config = config_;
  if (!endpoints.empty()) config.settings.set("endpoints", endpoints);
  auto& accounts = engine_.accounts;
  const auto found = std::ranges::find_if(accounts, [&](const auto& account) {
    return same_settings(account->config().settings, config.settings);
  });
  if (found != accounts.end()) {
    accounts.splice(accounts.begin(), accounts, found);
  } else {
    accounts.push_front(std::make_shared<s3::Account>(config, context_.runtime));
    if (accounts.size() > most_accounts_kept) accounts.pop_back();
  }
  own = accounts.front();
  return *own;
}

std::unique_ptr<Store> EngineUse::open(const Location& folder, const std::string& endpoints,
                                       std::optional<std::uint32_t> group) {
  if (!folder.bucket) return posix::open_store(folder.text(), context_, group);
  return s3::open_store(account(endpoints), *folder.bucket,
                        folder.is_root() ? "" : folder.path + '/', context_);
}

}  // namespace railyard
