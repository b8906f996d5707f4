#pragma once

#include <sys/stat.h>

#include "railyard/file_system.hpp"

namespace railyard {

struct stat to_stat(const Status& status);

}  // namespace railyard
