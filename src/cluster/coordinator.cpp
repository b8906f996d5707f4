#include "cluster/coordinator.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace railyard {
namespace {

constexpr Duration min_poll_interval = 10ms;
constexpr Duration max_poll_interval = 700ms;
constexpr Duration max_status_age = 2s;

}  // namespace

std::string Team::task(std::string_view what) const { return fmt::format("{}-{}", name, what); }

Coordinator::Coordinator(Store& store, std::string folder, std::uint32_t id, std::uint32_t workers,
                         Context& context)
    : store_(store),
      folder_(std::move(folder)),
      workers_(workers),
      context_(context),
      claims_(store, folder_, id, workers, context),
      status_read_at_(context.runtime.now()) {}

Duration Coordinator::poll_interval(Instant idle_since) const {
  // A wait ends late by up to one interval. A small crew can afford the polls to make that short.
  const int polls_per_wait = workers_ <= max_fast_polling_workers ? 8 : 3;
  return std::clamp<Duration>((context_.runtime.now() - idle_since) / polls_per_wait,
                              min_poll_interval, max_poll_interval);
}

void Coordinator::pause(Instant idle_since) const {
  context_.runtime.sleep(poll_interval(idle_since), context_.stop);
}

void Coordinator::check() {
  if (context_.runtime.now() - status_read_at_.load() > scaled(max_status_age)) check_active();
  throw_if_stopped(context_.stop);
}

std::optional<Error> Coordinator::error_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const TransferStateLost& error) {
    lost_work_ = true;
    return error;
  } catch (const Error& error) {
    return error;
  }
}

std::optional<std::string> Coordinator::result_of(const std::string& task) const {
  return read_framed(store_, result_key(folder_, task));
}

std::string Coordinator::propose(const std::string& task, const std::string& result) {
  check();
  const std::string key = result_key(folder_, task);
  if (auto winner = put_if_absent(store_, key, result)) return std::move(*winner);
  throw TransferStateLost(store_.url(key));
}

std::string Coordinator::once(const std::string& task,
                              const std::function<std::string()>& compute) {
  for (const Instant began = context_.runtime.now();; pause(began)) {
    const bool leads = leads_next_task_.exchange(false);
    if (auto result = leads ? std::nullopt : result_of(task)) return std::move(*result);
    check();
    if (const auto claim = leads ? claims_.take_own(task) : claims_.take(task)) {
      check_active();
      const LeaderScope leading(*this);
      std::string own;
      try {
        own = compute();
      } catch (const Error&) {
        // A worker whose task was taken over may fail because the others have moved on. Their
        // result counts, not this error.
        if (auto result = result_of(task)) return std::move(*result);
        throw;
      }
      check();
      if (const auto result = put_if_absent(store_, result_key(folder_, task), own)) return *result;
    }
  }
}

}  // namespace railyard
