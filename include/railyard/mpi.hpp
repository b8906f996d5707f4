#pragma once

#include <mpi.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "railyard/error.hpp"
#include "railyard/group.hpp"

namespace railyard {

/// The ranks of a communicator. It is all in this header, so it serves whichever MPI the program is
/// built with. MPI is called only on the caller's thread, and its errors are thrown as Error.
class MpiGroup final : public Group {
 public:
  /// Collective. Works on a duplicate, so the caller may go on using its communicator, or free it.
  explicit MpiGroup(MPI_Comm communicator = MPI_COMM_WORLD) {
    require_mpi();
    int joins_two_groups = 0;
    if (communicator != MPI_COMM_NULL) check(MPI_Comm_test_inter(communicator, &joins_two_groups));
    if (communicator == MPI_COMM_NULL || joins_two_groups != 0) {
      throw Error(ErrorKind::invalid,
                  "the communicator is null, or joins two groups; give an intracommunicator");
    }
    check(MPI_Comm_rank(communicator, &rank_));
    check(MPI_Comm_size(communicator, &size_));
    check(MPI_Comm_dup(communicator, &communicator_));
    check(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN));
  }

  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;

  /// May run after MPI_Finalize.
  ~MpiGroup() override {
    if (mpi_is_running()) MPI_Comm_free(&communicator_);
  }

  [[nodiscard]] std::uint32_t rank() const override { return static_cast<std::uint32_t>(rank_); }
  [[nodiscard]] std::uint32_t size() const override { return static_cast<std::uint32_t>(size_); }

  void exchange(std::span<const Outgoing> outgoing, std::span<const Incoming> incoming) override {
    require_mpi();
    Requests requests(incoming.size() + outgoing.size());
    MPI_Request* next = requests.all.data();
    for (const auto& [from, bytes] : incoming) {
      check(MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE,
                      static_cast<int>(from), 0, communicator_, next++));
    }
    for (const auto& [to, bytes] : outgoing) {
      check(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, static_cast<int>(to),
                      0, communicator_, next++));
    }
    // One by one, since MPI_Waitall would hide the cause of a failure in its statuses.
    for (MPI_Request& request : requests.all) check(MPI_Wait(&request, MPI_STATUS_IGNORE));
  }

  /// The duplicated communicator, for collective calls of the caller's own.
  [[nodiscard]] MPI_Comm communicator() const {
    require_mpi();
    return communicator_;
  }

  /// Whether this is between MPI_Init and MPI_Finalize.
  static bool mpi_is_running() noexcept {
    int initialized = 0;
    int finalized = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    return initialized != 0 && finalized == 0;
  }

  /// Throws unless the code is MPI_SUCCESS.
  static void check(int code) {
    if (code == MPI_SUCCESS) return;
    char cause[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, cause, &length);
    throw Error(ErrorKind::failed,
                std::string("MPI failed: ").append(cause).append("; restart the job"));
  }

 private:
  /// Cancels the requests that a failure has left pending, as their buffers are about to be freed.
  struct Requests {
    explicit Requests(std::size_t count) : all(count, MPI_REQUEST_NULL) {}
    ~Requests() {
      for (MPI_Request& request : all) {
        if (request == MPI_REQUEST_NULL) continue;
        MPI_Cancel(&request);
        MPI_Request_free(&request);
      }
    }

    std::vector<MPI_Request> all;
  };

  // An MPI call before MPI_Init or after MPI_Finalize would abort the job.
  static void require_mpi() {
    if (mpi_is_running()) return;
    throw Error(ErrorKind::invalid,
                "MPI is not running; make this call between MPI_Init and MPI_Finalize");
  }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace railyard
