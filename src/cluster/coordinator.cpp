#include "cluster/coordinator.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace railyard {
namespace {

constexpr Duration shortest_poll = 10ms;
constexpr Duration longest_poll = 700ms;
constexpr Duration asleep_after = 2s;

}  // namespace

std::string Team::task(std::string_view what) const { return fmt::format("{}-{}", name, what); }

Coworkers::Coworkers(Store& store, std::string folder, std::uint32_t id, Context& context)
    : store_(store),
      folder_(std::move(folder)),
      context_(context),
      claims_(store, folder_, id, context),
      looked_(context.runtime.now()) {}

Duration Coworkers::poll_interval(Instant idle_since) const {
  return std::clamp<Duration>((context_.runtime.now() - idle_since) / 3, shortest_poll,
                              longest_poll);
}

void Coworkers::pause(Instant idle_since) const {
  context_.runtime.sleep(poll_interval(idle_since), context_.stop);
}

void Coworkers::check() {
  if (context_.runtime.now() - looked_.load() > asleep_after) confirm();
  throw_if_stopped(context_.stop);
}

std::optional<Error> Coworkers::error_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const StartOver& error) {
    lost_work_ = true;
    return error;
  } catch (const Error& error) {
    return error;
  }
}

std::optional<std::string> Coworkers::result_of(const std::string& task) const {
  return read_elected(store_, result_key(folder_, task));
}

std::string Coworkers::once(const std::string& task, const std::function<std::string()>& compute) {
  for (const Instant began = context_.runtime.now();; pause(began)) {
    if (auto result = result_of(task)) return std::move(*result);
    check();
    if (const auto claim = claims_.take(task)) {
      confirm();
      const Leading leading(*this);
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
      if (const auto result = elect(store_, result_key(folder_, task), own)) return *result;
    }
  }
}

}  // namespace railyard
