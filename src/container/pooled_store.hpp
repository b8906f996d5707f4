#pragma once

#include <memory>

#include "store/engine.hpp"

namespace railyard {

/// The store of the container at a location. It must not outlive the use.
inline std::unique_ptr<Store> open_container_store(EngineUse& engine, const Location& location) {
  return engine.open(location);
}

}  // namespace railyard
