#include "railyard/axl/axl_mpi.h"

#include <stdexcept>

#include "front/axl/calls.hpp"
#include "front/mpi/communicator.hpp"

namespace railyard::axl {
namespace {

constexpr const char* too_large = "the ranks' file names exceed 2 GiB; use several transfers";

class Ranks final : public Group {
 public:
  explicit Ranks(MPI_Comm comm) : comm_(comm) {}

  [[nodiscard]] bool is_collective() const override { return true; }
  [[nodiscard]] std::size_t rank() const override { return mpi::rank_in(comm()); }
  [[nodiscard]] std::size_t size() const override { return mpi::size_of(comm()); }
  [[nodiscard]] bool all(bool holds) const override { return mpi::holds_for_all(comm(), holds); }
  [[nodiscard]] std::vector<std::string> gather(const std::string& bytes) const override {
    return mpi::gather(comm(), bytes, too_large);
  }
  [[nodiscard]] std::string scatter(const std::vector<std::string>& pieces) const override {
    return mpi::scatter(comm(), pieces, too_large);
  }

 private:
  // Throws where MPI would abort the job: for a null communicator, or if MPI is not running.
  [[nodiscard]] MPI_Comm comm() const {
    if (MpiGroup::mpi_is_running() && comm_ != MPI_COMM_NULL) return comm_;
    throw std::runtime_error(
        "there is no communicator; give one, between MPI_Init and MPI_Finalize");
  }

  MPI_Comm comm_;
};

}  // namespace
}  // namespace railyard::axl

namespace axl = railyard::axl;
using axl::Ranks;

int AXL_Init_comm(MPI_Comm comm) { return axl::init(Ranks(comm)); }
int AXL_Finalize_comm(MPI_Comm comm) { return axl::finalize(Ranks(comm)); }

int AXL_Create_comm(axl_xfer_t type, const char* name, const char* state_file, MPI_Comm comm) {
  return axl::create(Ranks(comm), type, name, state_file);
}

int AXL_Add_comm(int id, int count, const char** sources, const char** destinations,
                 MPI_Comm comm) {
  return axl::add(Ranks(comm), id, count, sources, destinations);
}

int AXL_Dispatch_comm(int id, MPI_Comm comm) { return axl::dispatch(Ranks(comm), id); }
int AXL_Resume_comm(int id, MPI_Comm comm) { return axl::resume(Ranks(comm), id); }
int AXL_Test_comm(int id, MPI_Comm comm) { return axl::test(Ranks(comm), id); }
int AXL_Wait_comm(int id, MPI_Comm comm) { return axl::wait(Ranks(comm), id); }
int AXL_Cancel_comm(int id, MPI_Comm comm) { return axl::cancel(Ranks(comm), id); }
int AXL_Free_comm(int id, MPI_Comm comm) { return axl::release(Ranks(comm), id); }
int AXL_Stop_comm(MPI_Comm comm) { return axl::stop(Ranks(comm)); }
