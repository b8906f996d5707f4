// The MPI-IO calls that read and write. Each maps to MPI's blocking, independent call, which
// applies the view and the datatypes. Collective buffering is avoided: a rank's writes are private
// until the next sync point, so a rank could not read back or overwrite data that another rank had
// written for it.

#include <utility>

#include "front/mpiio/errors.hpp"
#include "front/mpiio/handles.hpp"
#include "front/mpiio/proxy_fd.hpp"

namespace railyard::mpiio {
namespace {

using Transfer = std::function<int(MPI_Status*)>;

int finish_now(MPI_File handle, MPI_Status* status, const Transfer& transfer) {
  take_failure();
  const int error = transfer(status);
  const int cause = take_failure();
  if (error == MPI_SUCCESS) return raise(handle, cause);
  return cause != MPI_SUCCESS ? cause : error;
}

int sync_point(MPI_File handle, SharedFile& file) {
  return run(handle, [&] { return file.sync_point(); });
}

/// Runs a collective call in a round of its own. A collective read sees all earlier writes, and a
/// collective write wins over them.
int finish_collective(MPI_File handle, SharedFile& file, bool reads, MPI_Status* status,
                      const Transfer& transfer) {
  if (const int error = reads ? sync_point(handle, file) : MPI_SUCCESS) return error;
  file.access_log().begin_round();
  const int error = finish_now(handle, status, transfer);
  file.access_log().begin_round();
  const int sync_error =
      !reads && file.syncs_after_writing() ? sync_point(handle, file) : MPI_SUCCESS;
  return error != MPI_SUCCESS ? error : sync_error;
}

int finish_as_request(MPI_File handle, MPI_Request* request, const Transfer& transfer) {
  if (request == nullptr) return raise(handle, MPI_ERR_REQUEST);
  *request = MPI_REQUEST_NULL;
  auto status = std::make_unique<MPI_Status>();
  if (const int error = finish_now(handle, status.get(), transfer)) return error;
  const auto query = [](void* kept, MPI_Status* wanted) -> int {
    *wanted = *static_cast<MPI_Status*>(kept);
    wanted->MPI_ERROR = MPI_SUCCESS;
    return MPI_Status_set_cancelled(wanted, 0);
  };
  const auto release = [](void* kept) -> int {
    delete static_cast<MPI_Status*>(kept);
    return MPI_SUCCESS;
  };
  const auto cancel = [](void*, int) -> int { return MPI_SUCCESS; };
  const int error = MPI_Grequest_start(query, release, cancel, status.release(), request);
  return error != MPI_SUCCESS ? error : MPI_Grequest_complete(*request);
}

int refuse(MPI_File handle, const MpiError& error) {
  log_stderr(error.what());
  return raise(handle, error.error_class());
}

int refuse_unpaired(MPI_File handle, const SharedFile& file) {
  return refuse(handle, {MPI_ERR_IO, file.location(), "a split collective call is out of turn",
                         "end each one before the next begins"});
}

int begin_split(MPI_File handle, SharedFile& file, bool reads, const Transfer& transfer) {
  if (file.split_status) return refuse_unpaired(handle, file);
  MPI_Status status{};
  const int error = finish_collective(handle, file, reads, &status, transfer);
  if (error == MPI_SUCCESS) file.split_status = status;
  return error;
}

int end_split(MPI_File handle, SharedFile& file, MPI_Status* status) {
  const auto kept = std::exchange(file.split_status, std::nullopt);
  if (!kept) return refuse_unpaired(handle, file);
  if (status != MPI_STATUS_IGNORE) *status = *kept;
  return MPI_SUCCESS;
}

int refuse_shared_pointer(MPI_File handle, const SharedFile& file) {
  return refuse(handle, {MPI_ERR_UNSUPPORTED_OPERATION, file.location(),
                         "the shared file pointer is not supported",
                         "use offsets, or each rank's own pointer"});
}

}  // namespace
}  // namespace railyard::mpiio

using namespace railyard::mpiio;

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)

#define LIST(...) __VA_ARGS__

#define WRAP(name, parameters, arguments, in_container)   \
  FILE_CALL(name, (MPI_File handle, LIST parameters)) {   \
    const auto file = file_of(handle);                    \
    if (!file) return REAL(name)(handle, LIST arguments); \
    return in_container;                                  \
  }

#define BY(plain, arguments) [&](MPI_Status* to) { return REAL(plain)(handle, LIST arguments, to); }

#define BLOCKING(name, plain, parameters, arguments)                           \
  WRAP(name, (LIST parameters, MPI_Status * status), (LIST arguments, status), \
       finish_now(handle, status, BY(plain, arguments)))

#define READS(verb) std::string_view(#verb).starts_with("read")

#define COLLECTIVE(name, plain, parameters, arguments)                         \
  WRAP(name, (LIST parameters, MPI_Status * status), (LIST arguments, status), \
       finish_collective(handle, *file, READS(plain), status, BY(plain, arguments)))

#define IMMEDIATE(name, plain, parameters, arguments)                             \
  WRAP(name, (LIST parameters, MPI_Request * request), (LIST arguments, request), \
       finish_as_request(handle, request, BY(plain, arguments)))

/// `c` is empty, or the suffix of the calls that take large counts.
#define FAMILY(verb, c, parameters, arguments)                \
  BLOCKING(verb##c, verb##c, parameters, arguments)           \
  COLLECTIVE(verb##_all##c, verb##c, parameters, arguments)   \
  IMMEDIATE(i##verb##c, verb##c, parameters, arguments)       \
  IMMEDIATE(i##verb##_all##c, verb##c, parameters, arguments) \
  WRAP(verb##_all_begin##c, parameters, arguments,            \
       begin_split(handle, *file, READS(verb), BY(verb##c, arguments)))

#define SHARED(name, parameters, arguments) \
  WRAP(name, parameters, arguments, refuse_shared_pointer(handle, *file))

#define TRANSFERS(verb, c, Data, Count)                                                           \
  FAMILY(verb, c, (Data data, Count count, MPI_Datatype type), (data, count, type))               \
  FAMILY(verb##_at, c, (MPI_Offset offset, Data data, Count count, MPI_Datatype type),            \
         (offset, data, count, type))                                                             \
  SHARED(verb##_shared##c, (Data data, Count count, MPI_Datatype type, MPI_Status * status),      \
         (data, count, type, status))                                                             \
  SHARED(verb##_ordered##c, (Data data, Count count, MPI_Datatype type, MPI_Status * status),     \
         (data, count, type, status))                                                             \
  SHARED(i##verb##_shared##c, (Data data, Count count, MPI_Datatype type, MPI_Request * request), \
         (data, count, type, request))                                                            \
  SHARED(verb##_ordered_begin##c, (Data data, Count count, MPI_Datatype type), (data, count, type))

#define END(name, Data) \
  WRAP(name, (Data data, MPI_Status * status), (data, status), end_split(handle, *file, status))

TRANSFERS(read, , void*, int)
TRANSFERS(write, , const void*, int)
#if MPI_VERSION >= 4
TRANSFERS(read, _c, void*, MPI_Count)
TRANSFERS(write, _c, const void*, MPI_Count)
#endif
END(read_all_end, void*)
END(read_at_all_end, void*)
END(write_all_end, const void*)
END(write_at_all_end, const void*)
SHARED(seek_shared, (MPI_Offset offset, int whence), (offset, whence))
SHARED(get_position_shared, (MPI_Offset * offset), (offset))

// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
