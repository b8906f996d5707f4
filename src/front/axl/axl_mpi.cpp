#include "railyard/axl/axl_mpi.h"

#include <climits>
#include <cstdint>
#include <stdexcept>

#include "front/axl/calls.hpp"

namespace railyard::axl {
namespace {

// MPI returns an error only if the program has asked it to; by default it aborts.
void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::string cause(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(code, cause.data(), &length);
  throw std::runtime_error("MPI failed: " + cause.substr(0, length) + "; check the communicator");
}

/// The counts and offsets for MPI_Gatherv and MPI_Scatterv. Every rank computes them, so that all
/// throw together if the total is too large.
struct CountsAndOffsets {
  explicit CountsAndOffsets(const std::vector<std::uint64_t>& sizes) {
    for (const std::uint64_t size : sizes) {
      if (total + size > INT_MAX) {
        throw std::runtime_error("the ranks' file names exceed 2 GiB; use several transfers");
      }
      offsets.push_back(static_cast<int>(total));
      counts.push_back(static_cast<int>(size));
      total += size;
    }
  }

  std::vector<int> offsets;
  std::vector<int> counts;
  std::uint64_t total = 0;
};

class Ranks final : public Group {
 public:
  explicit Ranks(MPI_Comm comm) : comm_(comm) {}

  [[nodiscard]] bool is_collective() const override { return true; }
  [[nodiscard]] std::size_t rank() const override { return ask(MPI_Comm_rank); }
  [[nodiscard]] std::size_t size() const override { return ask(MPI_Comm_size); }

  [[nodiscard]] bool all(bool holds) const override {
    int all_hold = holds ? 1 : 0;
    check(MPI_Allreduce(MPI_IN_PLACE, &all_hold, 1, MPI_INT, MPI_LAND, comm()));
    return all_hold != 0;
  }

  [[nodiscard]] std::vector<std::string> gather(const std::string& bytes) const override {
    const std::uint64_t own_size = bytes.size();
    std::vector<std::uint64_t> sizes(size());
    check(MPI_Allgather(&own_size, 1, MPI_UINT64_T, sizes.data(), 1, MPI_UINT64_T, comm()));
    const CountsAndOffsets layout(sizes);
    std::string joined(rank() == 0 ? layout.total : 0, '\0');
    check(MPI_Gatherv(bytes.data(), layout.counts[rank()], MPI_BYTE, joined.data(),
                      layout.counts.data(), layout.offsets.data(), MPI_BYTE, 0, comm()));

    std::vector<std::string> pieces(rank() == 0 ? sizes.size() : 0);
    for (std::size_t index = 0; index < pieces.size(); ++index) {
      pieces[index] = joined.substr(layout.offsets[index], sizes[index]);
    }
    return pieces;
  }

  [[nodiscard]] std::string scatter(const std::vector<std::string>& pieces) const override {
    std::string joined;
    std::vector<std::uint64_t> sizes(size());
    for (std::size_t index = 0; index < pieces.size(); ++index) {
      joined += pieces[index];
      sizes[index] = pieces[index].size();
    }
    check(MPI_Bcast(sizes.data(), static_cast<int>(sizes.size()), MPI_UINT64_T, 0, comm()));
    const CountsAndOffsets layout(sizes);
    std::string own(sizes[rank()], '\0');
    check(MPI_Scatterv(joined.data(), layout.counts.data(), layout.offsets.data(), MPI_BYTE,
                       own.data(), layout.counts[rank()], MPI_BYTE, 0, comm()));
    return own;
  }

 private:
  // Throws where MPI would abort the job: for a null communicator, or if MPI is not running.
  [[nodiscard]] MPI_Comm comm() const {
    int initialized = 0;
    int finalized = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (initialized == 0 || finalized != 0 || comm_ == MPI_COMM_NULL) {
      throw std::runtime_error(
          "there is no communicator; give one, between MPI_Init and MPI_Finalize");
    }
    return comm_;
  }

  [[nodiscard]] std::size_t ask(int (*question)(MPI_Comm, int*)) const {
    int answer = 0;
    check(question(comm(), &answer));
    return answer;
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
