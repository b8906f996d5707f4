#pragma once

#include "store/engine.hpp"

namespace railyard {

/// For a connection that has found no container at the location, and is about to make one. Throws
/// ErrorKind::conflict if other data is there, which the new container would not show.
void require_room_for_container(EngineHandle& engine, const Location& location, Store& store);

}  // namespace railyard
