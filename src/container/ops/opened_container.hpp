#pragma once

#include "base/error.hpp"
#include "container/container.hpp"
#include "container/pool/pooled_store.hpp"

namespace railyard {

[[noreturn]] inline void fail_no_container(std::string_view location) {
  fail(ErrorKind::not_found, "there is no container at {}; check the location", location);
}

/// Opens the container at a location, and reads its current state. `exists` says if there is one.
struct OpenedContainer {
  OpenedContainer(EngineHandle& engine, const Location& location)
      : store(open_container_store(engine, location.resolved())),
        container(*store, engine.context()) {
    require_folder_or_nothing(*store);
    exists = container.open();
  }

  /// These throw ErrorKind::not_found if the container, or the named version, does not exist.
  void require() const {
    if (!exists) fail_no_container(store->url(""));
  }
  [[nodiscard]] VersionRecord require(std::string_view name) const {
    require();
    return container.require(name);
  }

  std::unique_ptr<Store> store;
  Container container;
  bool exists = false;
};

}  // namespace railyard
