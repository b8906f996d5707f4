#include "net/topology.hpp"

#include <hwloc.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "base/error.hpp"
#include "base/fork_guard.hpp"
#include "base/text.hpp"
#include "net/interfaces.hpp"

namespace railyard {
namespace {

constexpr unsigned local_distance = 10;
constexpr unsigned remote_distance = 20;

enum GpuDistance : std::uint8_t { same_switch, nested_switches, same_host_bridge, same_node, far };

// Goes by PCI class. Of VGA devices only NVIDIA's and AMD's count: every server has one in its
// management controller.
bool is_gpu(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& device) {
  constexpr unsigned vga = 0x0300, graphics_3d = 0x0302, display = 0x0380, accelerator = 0x1200;
  constexpr unsigned nvidia = 0x10de, amd = 0x1002;
  if (device.class_id == graphics_3d || device.class_id == display) return true;
  return (device.class_id == vga || device.class_id == accelerator) &&
         (device.vendor_id == nvidia || device.vendor_id == amd);
}

std::vector<hwloc_obj_t> gpus_of(hwloc_topology_t topology) {
  std::vector<hwloc_obj_t> gpus;
  for (hwloc_obj_t device = nullptr;
       (device = hwloc_get_next_pcidev(topology, device)) != nullptr;) {
    if (is_gpu(device->attr->pcidev)) gpus.push_back(device);
  }
  std::ranges::sort(gpus, {}, [](hwloc_obj_t gpu) {
    const auto& pci = gpu->attr->pcidev;
    return std::tuple(pci.domain, pci.bus, pci.dev, pci.func);
  });
  return gpus;
}

hwloc_obj_t gpu_numbered(hwloc_topology_t topology, unsigned number) {
  const std::vector<hwloc_obj_t> gpus = gpus_of(topology);
  if (number < gpus.size()) return gpus[number];
  if (gpus.empty()) {
    fail(ErrorKind::invalid, "--gpu is {}, but this host has no GPU; leave it unset", number);
  }
  fail(ErrorKind::invalid, "--gpu is {}, but this host has no such GPU; use 0 to {}", number,
       gpus.size() - 1);
}

// The device that an interface belongs to. That of a bond is its first member's.
hwloc_obj_t find_nic(hwloc_topology_t topology, const std::string& interface) {
  std::vector<std::string> names = hardware_below(interface);
  names.insert(names.begin(), interface);
  for (const std::string& name : names) {
    for (hwloc_obj_t port = nullptr; (port = hwloc_get_next_osdev(topology, port)) != nullptr;) {
      if (port->name != nullptr && port->name == name) return port->parent;
    }
  }
  return nullptr;
}

// A device that the firmware does not place is on all nodes.
hwloc_const_nodeset_t nodes_of(hwloc_topology_t topology, hwloc_obj_t device) {
  return hwloc_get_non_io_ancestor_obj(topology, device)->nodeset;
}

unsigned gpu_distance(hwloc_topology_t topology, hwloc_obj_t nic, hwloc_obj_t gpu) {
  // A switch is two bridges deep: its upstream port, and one below that for each device.
  constexpr unsigned switch_depth = 2;
  const auto is_io = [](hwloc_obj_t object) { return hwloc_obj_type_is_io(object->type) != 0; };
  unsigned nic_hops = 0;
  for (hwloc_obj_t shared = nic; is_io(shared); shared = shared->parent, ++nic_hops) {
    unsigned gpu_hops = 0;
    for (hwloc_obj_t above = gpu; is_io(above); above = above->parent, ++gpu_hops) {
      if (above != shared) continue;
      if (!is_io(shared->parent)) return same_host_bridge;
      return std::max(nic_hops, gpu_hops) <= switch_depth ? same_switch : nested_switches;
    }
  }
  return hwloc_bitmap_intersects(nodes_of(topology, nic), nodes_of(topology, gpu)) != 0 ? same_node
                                                                                        : far;
}

unsigned node_distance(hwloc_topology_t topology, unsigned from, unsigned to) {
  hwloc_uint64_t there = from == to ? local_distance : remote_distance;
  hwloc_distances_s* matrix = nullptr;
  unsigned count = 1;
  hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &count, &matrix,
                              HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
  if (matrix != nullptr) {
    hwloc_uint64_t back = 0;
    hwloc_distances_obj_pair_values(matrix, hwloc_get_numanode_obj_by_os_index(topology, from),
                                    hwloc_get_numanode_obj_by_os_index(topology, to), &there,
                                    &back);
    hwloc_distances_release(topology, matrix);
  }
  return static_cast<unsigned>(there);
}

std::vector<unsigned> members(hwloc_const_bitmap_t set) {
  std::vector<unsigned> indexes;
  for (int at = hwloc_bitmap_first(set); at >= 0; at = hwloc_bitmap_next(set, at)) {
    indexes.push_back(at);
  }
  return indexes;
}

std::vector<unsigned> nodes_of_cpus(hwloc_topology_t topology, const std::vector<unsigned>& cpus) {
  std::vector<unsigned> nodes;
  for (const unsigned cpu : cpus) {
    const hwloc_obj* unit = hwloc_get_pu_obj_by_os_index(topology, cpu);
    if (unit == nullptr) continue;
    for (const unsigned node : members(unit->nodeset)) {
      if (std::ranges::count(nodes, node) == 0) nodes.push_back(node);
    }
  }
  return nodes;
}

}  // namespace

Topology::Topology() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw std::bad_alloc();
  handle_.reset(topology, [](hwloc_topology_t loaded) {
    const ForkGuard guard;
    hwloc_topology_destroy(loaded);
  });
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  // A NIC may sit on a node outside the job's cgroup.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
}

Topology Topology::of_machine() {
  const ForkGuard guard;
  Topology topology;
  // These would start the vendors' runtimes, which takes seconds and does not survive a fork.
  // "x86" would bind this thread of the host program to each CPU in turn.
  for (const char* component : {"cuda", "nvml", "rsmi", "levelzero", "opencl", "gl", "x86"}) {
    hwloc_topology_set_components(topology.handle_.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                  component);
  }
  if (hwloc_topology_load(topology.handle_.get()) != 0) {
    fail(ErrorKind::failed, "hwloc cannot read this host's topology: {}; check that lstopo works",
         describe_errno(errno));
  }
  return topology;
}

Topology Topology::from_xml(const std::string& path) {
  Topology topology;
  if (hwloc_topology_set_xml(topology.handle_.get(), path.c_str()) != 0 ||
      hwloc_topology_load(topology.handle_.get()) != 0) {
    fail(ErrorKind::invalid, "{} is not a topology that hwloc can read; record one with lstopo",
         path);
  }
  return topology;
}

std::optional<Topology> Topology::load_for(const std::vector<std::string>& interfaces,
                                           const Config& config) {
  if (const auto path = lookup(config.settings.environment(), "HWLOC_XMLFILE")) {
    return from_xml(*path);
  }
  const auto is_hardware = [](const std::string& name) { return !hardware_below(name).empty(); };
  if (config.policy.gpu || std::ranges::any_of(interfaces, is_hardware)) return of_machine();
  return std::nullopt;
}

std::optional<unsigned> Topology::numa_node(const std::string& interface) const {
  hwloc_obj_t nic = find_nic(handle_.get(), interface);
  if (nic == nullptr) return std::nullopt;
  const std::vector<unsigned> nodes = members(nodes_of(handle_.get(), nic));
  const bool on_all = hwloc_get_non_io_ancestor_obj(handle_.get(), nic)->parent == nullptr;
  if (nodes.empty() || (on_all && nodes.size() > 1)) return std::nullopt;
  return nodes.front();
}

std::optional<unsigned> Topology::nearest_gpu(const std::string& interface) const {
  hwloc_obj_t nic = find_nic(handle_.get(), interface);
  const std::vector<hwloc_obj_t> gpus = gpus_of(handle_.get());
  if (nic == nullptr || gpus.empty()) return std::nullopt;
  const auto nearest = std::ranges::min_element(
      gpus, {}, [&](hwloc_obj_t gpu) { return gpu_distance(handle_.get(), nic, gpu); });
  return static_cast<unsigned>(nearest - gpus.begin());
}

std::vector<unsigned> Topology::home_nodes(const std::vector<unsigned>& bound_cpus,
                                           unsigned running_cpu) const {
  hwloc_topology_t topology = handle_.get();
  std::vector<unsigned> bound = nodes_of_cpus(topology, bound_cpus);
  const auto all = nodes_of_cpus(topology, members(hwloc_topology_get_topology_cpuset(topology)));
  if (!bound.empty() && bound.size() < all.size()) return bound;
  return nodes_of_cpus(topology, {running_cpu});
}

std::optional<Distance> Topology::distance(const std::string& interface,
                                           const Position& from) const {
  hwloc_topology_t topology = handle_.get();
  hwloc_obj_t gpu = from.gpu ? gpu_numbered(topology, *from.gpu) : nullptr;
  hwloc_obj_t nic = find_nic(topology, interface);
  if (nic == nullptr) return std::nullopt;

  std::vector<unsigned> distances;
  for (const unsigned nic_node : members(nodes_of(topology, nic))) {
    for (const unsigned home : from.numa_nodes) {
      distances.push_back(node_distance(topology, home, nic_node));
    }
  }
  return Distance{.gpu = gpu == nullptr ? 0 : gpu_distance(topology, nic, gpu),
                  .numa = distances.empty() ? local_distance : std::ranges::min(distances)};
}

void Topology::measure(std::vector<Rail>& rails, const Position& from, unsigned numa_range) const {
  std::vector<std::optional<Distance>> distances;
  std::optional<Distance> nearest;
  for (const Rail& rail : rails) {
    const auto& known = distances.emplace_back(distance(rail.name, from));
    if (known && (!nearest || *known < *nearest)) nearest = known;
  }
  for (std::size_t rail = 0; rail < rails.size(); ++rail) {
    Distance& result = rails[rail].distance;
    result = distances[rail].value_or(nearest.value_or(Distance{.numa = local_distance}));
    result.numa = std::max(result.numa, numa_range);
    if (const auto node = numa_node(rails[rail].name)) {
      rails[rail].near_cpus =
          members(hwloc_get_numanode_obj_by_os_index(handle_.get(), *node)->cpuset);
    }
  }
}

}  // namespace railyard
