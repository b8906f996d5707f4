#pragma once

// IWYU pragma: begin_exports
#include "railyard/checkpoint.hpp"
#include "railyard/client.hpp"
#include "railyard/error.hpp"
#include "railyard/monitor.hpp"
#include "railyard/network.hpp"
#include "railyard/settings.hpp"
#include "railyard/text.hpp"
// IWYU pragma: end_exports
