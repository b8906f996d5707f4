#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "io/context.hpp"
#include "net/address_refresher.hpp"
#include "store/s3/connection.hpp"
#include "store/s3/http.hpp"
#include "store/s3/prober.hpp"

namespace railyard::s3 {

/// HTTP over all the paths of a PathSet. Each call is driven by its caller's thread, so the bytes
/// are spread over as many threads as there are requests. One more thread, the watcher, checks
/// links and sends probes while there is work. If endpoints have host names, another looks them up
/// again. Thread-safe.
class Transport {
 public:
  Transport(PathSet path_set, AddressRefresher::LookUp look_up, ConnectionOptions options,
            const PathPolicy& policy, Runtime& runtime);
  ~Transport() { stop_watcher(); }

  /// Returns the first response that the call's `classify` takes as final. Throws
  /// ErrorKind::unavailable if there is none within the policy's limits.
  Response perform(const HttpCall& call, const Context& context);

  /// How many calls the process's limit on descriptors allows at once. More wait in perform().
  static std::size_t max_calls();

  /// See PathSelector::request_window().
  std::size_t request_window(Direction direction);

  /// With the addresses that the endpoints had at first.
  [[nodiscard]] const PathSet& path_set() const { return path_set_; }
  /// With the addresses that they have now.
  [[nodiscard]] std::shared_ptr<const PathSet> current_paths() const {
    return addresses_.current();
  }

  /// Which endpoints have a live path. With `wait_for_probes`, first waits briefly for the probes
  /// of suspect paths.
  std::vector<bool> live_endpoints(bool wait_for_probes);

  /// Which endpoints have a path that is neither dead nor sick.
  std::vector<bool> healthy_endpoints();

  /// Stops the background threads until the next call. No call may be under way.
  void stop_watcher();

 private:
  class Call;

  void note_work();
  void watch(const std::stop_token& stop);
  void watch_links();
  void refresh_addresses(const std::stop_token& stop);

  const PathSet path_set_;
  const ConnectionOptions options_;
  Runtime& runtime_;
  AddressRefresher addresses_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  RequestScheduler scheduler_;
  std::vector<std::vector<std::unique_ptr<Connection>>> idle_connections_;
  std::size_t idle_count_ = 0;
  std::vector<std::unique_ptr<CurlMulti>> idle_multis_;
  const std::size_t max_calls_ = max_calls();
  std::size_t calls_ = 0;
  std::condition_variable_any call_ended_;
  Instant last_work_;
  Prober prober_;
  std::jthread watcher_;
  std::unique_ptr<Runtime::Task> refresher_;
};

}  // namespace railyard::s3
