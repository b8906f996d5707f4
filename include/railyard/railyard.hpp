#pragma once

// IWYU pragma: begin_exports
#include "railyard/caches.hpp"
#include "railyard/checkpoint.hpp"
#include "railyard/client.hpp"
#include "railyard/containers.hpp"
#include "railyard/error.hpp"
#include "railyard/file_system.hpp"
#include "railyard/log.hpp"
#include "railyard/monitor.hpp"
#include "railyard/network.hpp"
#include "railyard/objects.hpp"
#include "railyard/pools.hpp"
#include "railyard/prefetch.hpp"
#include "railyard/settings.hpp"
#include "railyard/text.hpp"
// IWYU pragma: end_exports
