#pragma once

#include <string>

namespace railyard {

/// Names and values are Linux's own, so an ACL is one of these too.
struct ExtendedAttribute {
  std::string name;
  std::string value;

  bool operator==(const ExtendedAttribute&) const = default;
  static void fields(auto& self, auto& codec) { codec(self.name, self.value); }
};

}  // namespace railyard
