#pragma once

#include "container/container.hpp"
#include "container/pool/pooled_store.hpp"

namespace railyard {

/// Opens the container at a location, and reads its current state. `exists` says if there is one.
struct OpenedContainer {
  OpenedContainer(EngineHandle& engine, const Location& location)
      : store(open_container_store(engine, location.resolved())),
        container(*store, engine.context()) {
    require_folder_or_nothing(*store);
    exists = container.open();
  }

  std::unique_ptr<Store> store;
  Container container;
  bool exists = false;
};

}  // namespace railyard
