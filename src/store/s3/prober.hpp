#pragma once

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "net/health.hpp"
#include "store/s3/connection.hpp"

namespace railyard::s3 {

/// Carries out the probes that Health asks for, many at once, on its caller's thread.
class Prober {
 public:
  struct Result {
    Probe probe;
    Duration took;
    std::string failure;
  };

  Prober(const ConnectionOptions& options, const Runtime& runtime)
      : options_(options), runtime_(runtime) {}
  Prober(const Prober&) = delete;
  ~Prober();

  void start(const Probe& probe, const PathSet& path_set);
  /// Returns the results of finished probes, as soon as there are any or the time is up.
  std::vector<Result> collect(Duration at_most);
  void wake() { multi_.wake(); }

 private:
  struct Running {
    Probe probe;
    Instant started;
    std::unique_ptr<Connection> connection;
  };

  std::vector<Result> take_results();

  const ConnectionOptions& options_;
  const Runtime& runtime_;
  CurlMulti multi_;
  std::list<Running> running_;
};

}  // namespace railyard::s3
