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

  Prober(const Fabric& fabric, const Access& access, const Runtime& runtime)
      : fabric_(fabric), access_(access), runtime_(runtime) {}
  Prober(const Prober&) = delete;
  ~Prober();

  void start(const Probe& probe);
  /// Returns the results of finished probes, as soon as there are any or the time is up.
  std::vector<Result> collect(Duration at_most);
  void wake() { driver_.wake(); }

 private:
  struct Running {
    Probe probe;
    Instant started;
    std::unique_ptr<Connection> connection;
  };

  std::vector<Result> endings();

  const Fabric& fabric_;
  const Access& access_;
  const Runtime& runtime_;
  Driver driver_;
  std::list<Running> running_;
};

}  // namespace railyard::s3
