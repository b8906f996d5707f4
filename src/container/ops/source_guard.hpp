#pragma once

#include "store/engine.hpp"

namespace railyard {

/// Throws ErrorKind::invalid if a folder lies in a version's folder, and a plain copy or a save of
/// it would lack some of that version's files or be out of date. Without `is_whole`, only some
/// named files of the folder are wanted. A container that is damaged, or may not be read, passes.
void refuse_misleading_source(EngineHandle& engine, const Location& folder, bool is_whole = true);

}  // namespace railyard
