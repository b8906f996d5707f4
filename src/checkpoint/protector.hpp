#pragma once

#include "checkpoint/output.hpp"

namespace railyard::checkpoint {

/// Takes a written dataset to where it is *protected*, by checksums and parity, and hands it to the
/// CacheManager. A checkpoint does not stall the application for that, in one of two ways:
///
///   - If the group allows threads, all of it runs in the background, collective calls too.
///   - Otherwise, if there is no parity, each rank takes its checksums in the background, and each
///     cache is marked by itself. The ranks learn in await() that all have succeeded.
///
/// From start() until await(), nothing else may use the JobContext. Calls are collective.
class Protector {
 public:
  /// `has_threads` says that a background thread may use the JobContext's group.
  Protector(const JobContext& job, bool has_threads, bool protects_first)
      : job_(job), has_threads_(has_threads), protects_first_(protects_first) {}
  Protector(const Protector&) = delete;
  /// Not collective. Lets the work in the background finish.
  ~Protector();

  /// `rest` finishes the writing. If it is empty, the application has written the files itself,
  /// and they are counted before this returns.
  void start(const std::shared_ptr<Output>& output, const std::function<void()>& rest);
  /// Gets a dataset whose files have changed, before it is dropped. Returns whether that is no
  /// error.
  using Excuse = std::function<bool(const Dataset&)>;
  /// Returns the dataset, once. If it has failed, drops it and throws.
  std::optional<Dataset> await(const Excuse& excuse);
  /// Not collective. Whether this rank knows that await() will throw, for other than changed files.
  [[nodiscard]] bool has_failed() const { return has_failed_; }

 private:
  void add(Output& output, std::shared_future<void> marking = {});
  void note_failure(Output& output, const Error& error);
  void drop(Output& output);
  void start_apart(const std::shared_ptr<Output>& output);
  void await_apart(Output& output);
  std::shared_future<void> post(std::function<void()> step);
  /// For a step whose failure spoils the dataset.
  std::shared_future<void> post(const std::shared_ptr<Output>& output, std::function<void()> step);

  JobContext job_;
  const bool has_threads_;
  const bool protects_first_;
  std::shared_ptr<Output> output_;
  bool is_added_ = false;  ///< The CacheManager has it.
  std::shared_future<void> work_;
  std::shared_future<void> adding_;
  std::shared_future<void> marking_;  ///< Valid only if the ranks work apart.
  std::stop_source stop_marking_;
  std::atomic<bool> has_failed_ = false;
  TaskGroup thread_;
};

}  // namespace railyard::checkpoint
