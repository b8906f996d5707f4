#include "net/path_set.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <array>

#include "net/pairing.hpp"
#include "net/topology.hpp"

namespace railyard {
namespace {

// The CPUs that the main thread may run on. That is the thread which a launcher binds.
std::vector<unsigned> bound_cpus() {
  std::array<cpu_set_t, 8> mask{};  // One set holds only 1,024 CPUs.
  ::sched_getaffinity(::getpid(), sizeof mask, mask.data());
  std::vector<unsigned> cpus;
  for (unsigned cpu = 0; cpu < mask.size() * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

void measure_distances(std::vector<Rail>& rails, const Config& config) {
  if (rails.size() == 1 && !config.policy.gpu) return;
  std::vector<std::string> names;
  names.reserve(rails.size());
  for (const Rail& rail : rails) names.push_back(rail.name);
  const auto topology = Topology::load_for(names, config);
  if (!topology) return;

  const Position here{topology->home_nodes(bound_cpus(), ::sched_getcpu()), config.policy.gpu};
  topology->measure(rails, here, config.policy.numa_range);
}

PathSet pair_with_this_host(const std::vector<Peer>& peers, const Config& config) {
  const KernelRoutes routes;
  const Host host{.interfaces = list_interfaces(),
                  .find_route = [&](const RouteQuery& query) { return routes.find(query); },
                  .resolve = resolve};
  return pair_rails(peers, host, config);
}

}  // namespace

std::string Peer::authority() const {
  std::string text = host.find(':') == std::string::npos ? host : fmt::format("[{}]", host);
  if (port != (scheme == "https" ? 443 : 80)) text += fmt::format(":{}", port);
  return text;
}

std::string Peer::url() const { return fmt::format("{}://{}{}", scheme, authority(), path); }

PathSet look_up_paths(const Peer& peer, const Config& config) {
  return pair_with_this_host({peer}, config);
}

PathSet discover_paths(const std::vector<Peer>& peers, const Config& config) {
  PathSet path_set = pair_with_this_host(peers, config);
  measure_distances(path_set.rails, config);
  return path_set;
}

}  // namespace railyard
