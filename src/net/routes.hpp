#pragma once

#include <optional>

#include "base/descriptor.hpp"
#include "net/address.hpp"

namespace railyard {

/// A route lookup, for a socket that is bound to this source address and interface.
struct RouteQuery {
  Address destination;
  std::optional<Address> source;
  unsigned interface_index = 0;  ///< 0 for any.
};

struct Route {
  unsigned prefix_bits = 0;   ///< 0 for a default route.
  bool in_main_table = true;  ///< Otherwise a policy rule chose another table.
  std::optional<Address> gateway;
};

/// Looks up routes over netlink. The kernel applies its rules and tables as it would to a real
/// packet. Needs no privilege and sends no packet. For one thread at a time.
class KernelRoutes {
 public:
  KernelRoutes();

  [[nodiscard]] std::optional<Route> find(const RouteQuery& query) const;

 private:
  [[nodiscard]] std::optional<Route> ask(const RouteQuery& query) const;

  Descriptor socket_;
};

}  // namespace railyard
