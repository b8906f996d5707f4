#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

#include "railyard/error.hpp"

namespace railyard::fuzz {

/// Parses an input, and uses the result as the product would. It may refuse the input with an
/// Error; anything else that goes wrong is a fault.
using Target = void (*)(std::string_view input);
using Targets = std::map<std::string, Target, std::less<>>;

/// Targets for the formats that Railyard stores. Each adds the checksums and compression itself,
/// since a random input would otherwise never reach the decoders.
Targets stored_targets();
/// Targets for text that users write.
Targets typed_targets();

inline Target target_named(const std::string& name) {
  Targets all = stored_targets();
  all.merge(typed_targets());
  if (!all.contains(name)) throw std::invalid_argument("there is no target '" + name + "'");
  return all.at(name);
}

inline void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

inline bool accepts(Target target, std::string_view input) {
  try {
    target(input);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace railyard::fuzz
