#include "checkpoint/protector.hpp"

#include "base/error.hpp"

namespace railyard::checkpoint {
namespace {

// For the other ranks of a node, which began their checksums together with this one.
constexpr Duration max_wait_at_the_end = 30s;

}  // namespace

Protector::~Protector() {
  if (work_.valid()) work_.wait();
  if (!marking_.valid()) return;
  marking_.wait_for(max_wait_at_the_end);
  stop_marking_.request_stop();
  marking_.wait();
}

void Protector::or_abandon(Output& output, const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& error) {
    if (output.outcome()) output.outcome()->set_failure(error);
    output.abandon();
    throw;
  }
}

void Protector::protect(Output& output) {
  or_abandon(output, [&] { output.protect(); });
  if (output.outcome()) output.outcome()->set_protected();
  CacheManager& manager = job_.cache_manager;
  output.is_in_place() ? manager.add_committed(output.completed())
                       : manager.add_written(output.completed());
}

std::shared_future<void> Protector::post(std::function<void()> step) {
  // The task ends its own hold, as a task's captures may outlast its result.
  const auto held = std::make_shared<std::pair<std::function<void()>, std::shared_ptr<void>>>(
      std::move(step), job_.peers.keep_open());
  return thread_.post([this, held] {
    const auto [run, open_group] = std::exchange(*held, {});
    try {
      run();
    } catch (const std::exception&) {
      has_failed_ = true;
      throw;
    }
  });
}

void Protector::start(const std::shared_ptr<Output>& output, const std::function<void()>& rest) {
  const Level& level = output->level();
  const Dataset& dataset = output->dataset();
  const bool may_wait = !protects_first_ && !dataset.is_output && !level.options.bypass &&
                        (job_.options.flush_in_background || !dataset.flush_required);
  const auto close = [this, output, rest] {
    or_abandon(*output, [&] {
      if (rest) job_.peers.run_all(rest);
      output->close();
    });
  };
  const bool closes_later = may_wait && has_threads_ && rest;
  if (!closes_later) close();
  if (may_wait && has_threads_) {
    work_ = post([this, output, close, closes_later] {
      if (closes_later) close();
      protect(*output);
    });
  } else if (may_wait && level.role.sets.empty() && job_.options.fetch &&
             job_.peers.all(level.role.cache_flushers == 1)) {
    // A flushed checkpoint is evicted before its successor is marked, so it must be fetchable.
    start_apart(output);
  } else {
    protect(*output);
  }
  output_ = output;
}

void Protector::start_apart(const std::shared_ptr<Output>& output) {
  or_abandon(*output, [&] { output->prepare_to_protect_apart(); });
  // The checksums would compete with the collective calls of add_written(), so they come last.
  const auto marked = std::make_shared<std::promise<void>>();
  CacheManager::Completed completed = output->completed();
  completed.marking = marked->get_future().share();
  const std::shared_future<void> marking = completed.marking;
  job_.cache_manager.add_written(std::move(completed));

  stop_marking_ = {};
  work_ = post([output] { output->write_manifest(); });
  post([this, output, marked, work = work_, stop = stop_marking_.get_token()] {
    try {
      work.get();
      if (output->level().role.manages_cache()) output->mark_cache(stop);
      marked->set_value();
    } catch (const std::exception&) {
      has_failed_ = true;
      marked->set_exception(std::current_exception());
    }
  });
  marking_ = marking;
}

void Protector::await_apart(Output& output) {
  const auto work = std::exchange(work_, {});
  const auto marking = std::exchange(marking_, {});
  try {
    output.blaming_changes([&] { job_.peers.run_all([&] { work.get(); }); });
    job_.peers.run_all([&] { marking.get(); });
  } catch (const Error& error) {
    stop_marking_.request_stop();
    marking.wait();
    if (output.outcome()) output.outcome()->set_failure(error);
    job_.cache_manager.drop_unprotected(output.dataset());
    throw;
  }
  if (output.outcome()) output.outcome()->set_protected();
}

std::optional<Dataset> Protector::await() {
  const std::shared_ptr<Output> output = std::exchange(output_, nullptr);
  if (!output) return std::nullopt;
  try {
    if (marking_.valid()) await_apart(*output);
    if (work_.valid()) std::exchange(work_, {}).get();
  } catch (const Error& error) {
    has_failed_ = false;
    fail(error.kind(), "the checkpoint {} is given up: {}", output->dataset().name(), error.what());
  }
  return output->dataset();
}

}  // namespace railyard::checkpoint
