#pragma once

#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "railyard/error.hpp"
#include "railyard/group.hpp"

namespace railyard {

/// The ranks of a communicator. It is all in this header, so it serves whichever MPI the program is
/// built with. Below MPI_THREAD_MULTIPLE, MPI is called only on the caller's thread. Its errors are
/// thrown as Error.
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
    if (!mpi_is_running()) return;
    if (finalize_key_ != MPI_KEYVAL_INVALID) {
      MPI_Comm_delete_attr(MPI_COMM_SELF, finalize_key_);
      MPI_Comm_free_keyval(&finalize_key_);
    }
    MPI_Comm_free(&communicator_);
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
    for (MPI_Request& request : requests.all) wait_for(request);
  }

  std::shared_ptr<Group> duplicate() override {
    require_mpi();
    int level = MPI_THREAD_SINGLE;
    check(MPI_Query_thread(&level));
    check(MPI_Allreduce(MPI_IN_PLACE, &level, 1, MPI_INT, MPI_MIN, communicator_));
    return level == MPI_THREAD_MULTIPLE ? std::make_shared<MpiGroup>(communicator_) : nullptr;
  }

  /// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, and so waits for the result.
  std::shared_ptr<void> keep_open() override {
    require_mpi();
    if (finalize_key_ == MPI_KEYVAL_INVALID) {
      check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, &await_background_work, &finalize_key_,
                                   nullptr));
      check(MPI_Comm_set_attr(MPI_COMM_SELF, finalize_key_, &background_work_));
    }
    return background_work_;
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

  static int await_background_work(MPI_Comm /*self*/, int /*key*/, void* work, void* /*state*/) {
    while (static_cast<std::shared_ptr<void>*>(work)->use_count() > 1)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return MPI_SUCCESS;
  }

  // MPI_Wait spins, which in the background would take a core from the application.
  void wait_for(MPI_Request& request) const {
    if (background_work_.use_count() == 1) return check(MPI_Wait(&request, MPI_STATUS_IGNORE));
    constexpr std::chrono::microseconds pause(50);
    const auto began = std::chrono::steady_clock::now();
    for (int is_done = 0;;) {
      check(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE));
      if (is_done != 0) return;
      if (std::chrono::steady_clock::now() - began > pause) std::this_thread::sleep_for(pause);
    }
  }

  // An MPI call before MPI_Init or after MPI_Finalize would abort the job.
  static void require_mpi() {
    if (mpi_is_running()) return;
    throw Error(ErrorKind::invalid,
                "MPI is not running; make this call between MPI_Init and MPI_Finalize");
  }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  int finalize_key_ = MPI_KEYVAL_INVALID;
  std::shared_ptr<void> background_work_ = std::make_shared<char>();
};

}  // namespace railyard
