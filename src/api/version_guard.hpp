#pragma once

#include "container/ops/version_guard.hpp"  // IWYU pragma: export
