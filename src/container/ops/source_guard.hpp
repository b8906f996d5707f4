#pragma once

#include "store/engine.hpp"

namespace railyard {

/// Throws ErrorKind::invalid if a plain copy or a save of this folder would pass for one of a
/// version, and lack some of it or be out of date. A place that the credentials may
/// not read passes.
void refuse_misleading_source(EngineHandle& engine, const Location& folder);

}  // namespace railyard
