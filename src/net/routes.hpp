#pragma once

#include <optional>

#include "base/descriptor.hpp"
#include "net/address.hpp"

namespace railyard {

/// Where would a packet go from a socket that is bound like this?
struct RouteQuery {
  Address destination;
  std::optional<Address> source;
  unsigned interface_index = 0;  ///< 0 for any.
};

struct Route {
  unsigned prefix_bits = 0;   ///< 0 for a default route.
  bool in_main_table = true;  ///< Otherwise a rule led to it.
  std::optional<Address> gateway;
};

/// Asks the kernel, which applies its rules and tables as it would to a real packet. Needs no
/// privilege and sends nothing. For one thread at a time.
class KernelRoutes {
 public:
  KernelRoutes();

  [[nodiscard]] std::optional<Route> find(const RouteQuery& query) const;

 private:
  [[nodiscard]] std::optional<Route> ask(const RouteQuery& query) const;

  Descriptor socket_;
};

}  // namespace railyard
