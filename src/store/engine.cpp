#include "store/engine.hpp"

#include <algorithm>
#include <list>

#include "base/per_process.hpp"
#include "store/posix/posix_store.hpp"
#include "store/s3/s3_client.hpp"
#include "store/s3/s3_store.hpp"

namespace railyard {
namespace {

constexpr std::size_t max_clients_kept = 8;

bool same_settings(const Settings& left, const Settings& right) {
  return left.environment() == right.environment() &&
         std::ranges::all_of(Settings::all(), [&](const SettingInfo& setting) {
           return left.get(setting.name).text == right.get(setting.name).text;
         });
}

}  // namespace

struct EngineHandle::Engine {
  std::mutex mutex;
  std::size_t handles = 0;
  std::uint64_t budget_bytes = 0;
  std::list<std::shared_ptr<s3::S3Client>> clients;
};

EngineHandle::EngineHandle(const Config& config, ProgressCounters& counters, std::stop_token stop,
                           Notify notify)
    : config_(config),
      engine_(process_wide<Engine>()),
      logger_(config, std::move(notify)),
      context_{system_runtime(),
               executor_->buffers(),
               counters,
               std::move(stop),
               [this](std::string_view line) { logger_.notice(line); },
               logger_} {
  const std::lock_guard lock(engine_.mutex);
  // Calls that overlap share the largest of their budgets.
  if (engine_.handles++ == 0) engine_.budget_bytes = 0;
  engine_.budget_bytes = std::max(engine_.budget_bytes, config.memory_bytes);
  context_.buffers.set_budget(engine_.budget_bytes);
}

EngineHandle::~EngineHandle() {
  const std::lock_guard lock(engine_.mutex);
  if (--engine_.handles > 0) return;
  for (const auto& client : engine_.clients) client->stop_watchers();
}

s3::S3Client& EngineHandle::s3_client(const std::string& endpoints) {
  const std::lock_guard lock(engine_.mutex);
  auto& own = clients_[endpoints];
  if (own) return *own;
  Config config = config_;
  if (!endpoints.empty()) config.settings.set("endpoints", endpoints);
  auto& clients = engine_.clients;
  const auto found = std::ranges::find_if(clients, [&](const auto& client) {
    return same_settings(client->config().settings, config.settings);
  });
  if (found != clients.end()) {
    clients.splice(clients.begin(), clients, found);
  } else {
    clients.push_front(std::make_shared<s3::S3Client>(config, context_.runtime));
    if (clients.size() > max_clients_kept) clients.pop_back();
  }
  own = clients.front();
  return *own;
}

std::unique_ptr<Store> EngineHandle::open(const Location& folder, const std::string& endpoints,
                                          std::optional<std::uint32_t> group) {
  if (!folder.bucket) return posix::open_store(folder.text(), context_, group);
  return s3::open_store(s3_client(endpoints), *folder.bucket,
                        folder.is_root() ? "" : folder.path + '/', context_);
}

}  // namespace railyard
