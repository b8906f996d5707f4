#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "net/path_set.hpp"

struct hwloc_topology;

namespace railyard {

/// The place in the machine from which distances to rails are measured.
struct Position {
  std::vector<unsigned> numa_nodes;  ///< The nearest of them counts.
  std::optional<unsigned> gpu;
};

/// Where a machine's NICs and GPUs sit. NUMA nodes and CPUs have the kernel's numbers; GPUs are
/// numbered in PCI order. An interface that hwloc cannot place has no node, GPU or distance.
class Topology {
 public:
  /// Slow: it walks the PCI tree.
  static Topology of_machine();
  /// From what `lstopo FILE.xml` records.
  static Topology from_xml(const std::string& path);
  /// Loads the file that HWLOC_XMLFILE names, if it is set, or else the machine's topology. Returns
  /// nothing if the topology cannot matter: none of the interfaces is hardware, and --gpu is unset.
  static std::optional<Topology> load_for(const std::vector<std::string>& interfaces,
                                          const Config& config);

  [[nodiscard]] std::optional<unsigned> numa_node(const std::string& interface) const;
  /// The GPU nearest to the interface; the first, if several are equally near.
  [[nodiscard]] std::optional<unsigned> nearest_gpu(const std::string& interface) const;

  /// The NUMA nodes of the CPUs that a process is bound to. If those are all the nodes, the process
  /// is in effect unbound, and the result is the node where it runs.
  [[nodiscard]] std::vector<unsigned> home_nodes(const std::vector<unsigned>& bound_cpus,
                                                 unsigned running_cpu) const;

  /// The NUMA part is the firmware's: 10 for the same node. The GPU part is 0 for the same PCI
  /// switch, 1 for nested switches, 2 for the same host bridge, 3 for the same node, else 4.
  /// Throws if there is no such GPU.
  [[nodiscard]] std::optional<Distance> distance(const std::string& interface,
                                                 const Position& from) const;

  /// Sets each rail's near CPUs and its distance, with the NUMA part raised to at least
  /// `numa_range`. A rail with no known place counts as being as near as the nearest.
  void measure(std::vector<Rail>& rails, const Position& from, unsigned numa_range = 0) const;

 private:
  Topology();

  std::shared_ptr<hwloc_topology> handle_;
};

}  // namespace railyard
