#include "checkpoint/protector.hpp"

#include "base/error.hpp"

namespace railyard::checkpoint {
namespace {

// For the other ranks of a node, which began their checksums together with this one.
constexpr Duration max_wait_at_the_end = 30s;
// Lets the node's ranks leave the collective call before the checksums compete with them.
constexpr Duration checksum_delay = 10ms;

Event completion_of(const Output& output, Instant now) {
  const Dataset& dataset = output.dataset();
  const std::string kind = dataset.pending_version().kind;
  const std::string state = output.is_in_place() ? "durable" : "cached";
  return {.kind = "checkpoint",
          .message = fmt::format("the {} {} is {}: {}", kind, dataset.name(), state,
                                 format_rate(dataset.bytes, now - output.began())),
          .name = dataset.name(),
          .bytes = dataset.bytes,
          .duration = now - output.began(),
          .details = {{"kind", kind}, {"state", state}}};
}

}  // namespace

Protector::~Protector() {
  if (work_.valid()) work_.wait();
  if (adding_.valid()) adding_.wait();
  if (!marking_.valid()) return;
  marking_.wait_for(max_wait_at_the_end);
  stop_marking_.request_stop();
  marking_.wait();
}

void Protector::add(Output& output, std::shared_future<void> marking) {
  if (output.outcome() && !marking.valid()) output.outcome()->set_protected();
  CacheManager::Completed completed = output.completed();
  completed.marking = std::move(marking);
  is_added_ = true;
  const Context& context = job_.handle.context();
  if (job_.peers.is_leader()) context.log.record(completion_of(output, context.runtime.now()));
  output.is_in_place() ? job_.cache_manager.add_committed(completed)
                       : job_.cache_manager.add_written(completed);
}

void Protector::note_failure(Output& output, const Error& error) {
  if (error.kind() != ErrorKind::source_changed) has_failed_ = true;
  if (output.outcome()) output.outcome()->set_failure(error);
  output.invalidate();
}

void Protector::drop(Output& output) {
  is_added_ ? job_.cache_manager.drop_unprotected(output.dataset()) : output.abandon();
}

std::shared_future<void> Protector::post(std::function<void()> step) {
  // The task ends its own hold, as a task's captures may outlast its result.
  const auto held = std::make_shared<std::pair<std::shared_ptr<void>, std::function<void()>>>(
      job_.peers.keep_open(), std::move(step));
  return thread_.post([held] { std::exchange(*held, {}).second(); });
}

std::shared_future<void> Protector::post(const std::shared_ptr<Output>& output,
                                         std::function<void()> step) {
  return post([this, output, step = std::move(step)] {
    try {
      step();
    } catch (const Error& error) {
      note_failure(*output, error);
      throw;
    }
  });
}

void Protector::start(const std::shared_ptr<Output>& output, const std::function<void()>& rest) {
  const Level& level = output->level();
  const Dataset& dataset = output->dataset();
  const bool may_wait = !protects_first_ && !dataset.is_output && !level.options.bypass &&
                        (job_.options.flush_in_background || !dataset.flush_required);
  const bool has_thread = may_wait && has_threads_;
  // Working apart, a flushed checkpoint is evicted before its successor is marked, so a restart
  // must be able to fetch it.
  const bool works_apart = may_wait && !has_threads_ && level.role.sets.empty() &&
                           job_.options.fetch && job_.peers.all(level.role.cache_flushers == 1);
  is_added_ = false;
  try {
    if (rest && !has_thread) job_.peers.run_all(rest);
    if (!rest || !has_thread) output->close();
    if (works_apart) output->prepare_to_protect_apart();
    if (!works_apart && !has_thread) output->protect();
  } catch (const Error&) {
    output->abandon();
    throw;
  }
  output_ = output;
  if (works_apart) return start_apart(output);
  if (!has_thread) return add(*output);
  work_ = post(output, [this, output, rest] {
    if (rest) {
      job_.peers.run_all(rest);
      output->close();
    }
    output->protect();
  });
  // A failure here is of the caches or the group, and leaves the checkpoint as good as it is.
  adding_ = post([this, output, work = work_] {
    work.get();
    add(*output);
  });
}

void Protector::start_apart(const std::shared_ptr<Output>& output) {
  // The checksums would compete with the collective calls of add(), so they come after it.
  const auto marked = std::make_shared<std::promise<void>>();
  const std::shared_future<void> marking = marked->get_future().share();
  add(*output, marking);
  stop_marking_ = {};
  work_ = post(output, [this, output] {
    job_.handle.context().runtime.sleep(checksum_delay, {});
    output->write_manifest();
  });
  post(output, [output, marked, work = work_, stop = stop_marking_.get_token()] {
    try {
      work.get();
      if (output->level().role.manages_cache()) output->mark_cache(stop);
      marked->set_value();
    } catch (const std::exception&) {
      marked->set_exception(std::current_exception());
      throw;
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
    thread_.post([] {}).wait();
    note_failure(output, error);
    throw;
  }
  if (output.outcome()) output.outcome()->set_protected();
}

std::optional<Dataset> Protector::await(const Excuse& excuse) {
  const std::shared_ptr<Output> output = std::exchange(output_, nullptr);
  if (!output) return std::nullopt;
  try {
    if (marking_.valid()) await_apart(*output);
    if (work_.valid()) std::exchange(work_, {}).get();
  } catch (const Error& error) {
    if (adding_.valid()) std::exchange(adding_, {}).wait();
    has_failed_ = false;
    const bool is_excused =
        error.kind() == ErrorKind::source_changed && excuse && excuse(output->dataset());
    drop(*output);
    if (is_excused) return std::nullopt;
    const std::string name = output->dataset().name();
    const std::string message =
        fmt::format("the checkpoint {} is given up: {}", name, error.what());
    if (job_.peers.is_leader()) {
      job_.handle.context().log.record({.kind = "checkpoint",
                                        .message = message,
                                        .name = name,
                                        .details = {{"error", error.what()}}});
    }
    throw_error(error.kind(), message);
  }
  if (adding_.valid()) std::exchange(adding_, {}).get();
  return output->dataset();
}

}  // namespace railyard::checkpoint
