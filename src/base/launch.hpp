#pragma once

#include "base/config.hpp"

namespace railyard {

/// Reads the variables of the first launcher that has set a rank: torchrun, Open MPI, PMI, MVAPICH,
/// Slurm, Flux, PALS. With none, the process is rank 0 of 1. Throws ErrorKind::invalid.
Launch read_launch(const Environment& environment);

}  // namespace railyard
