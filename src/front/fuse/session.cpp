#include "session.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace railyard::fuse {
namespace {

// Each idle thread keeps a buffer for the largest write. With too few, the writers that share a
// commit would each need a new thread after it.
constexpr unsigned max_idle_threads = 32;
constexpr unsigned max_background_requests = 64;

std::atomic<fuse_session*> serving;
pthread_t serving_thread;

// libfuse's loop wakes only for a signal on its own thread, so forward the signal there.
void stop_serving(int signal) {
  fuse_session* session = serving;
  if (session == nullptr) return;
  fuse_session_exit(session);
  if (::pthread_equal(::pthread_self(), serving_thread) == 0)
    ::pthread_kill(serving_thread, signal);
}

void stop_on_signals(fuse_session* session) {
  serving = session;
  serving_thread = ::pthread_self();
  struct sigaction action{};
  action.sa_handler = stop_serving;
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) ::sigaction(signal, &action, nullptr);
}

void negotiate(void* /*mount*/, fuse_conn_info* connection) {
  // The kernel's write-back cache sends whole pages, which would overwrite other nodes' bytes.
  // Cached pages are validated at open, not at every read. The kernel itself clears set-id bits.
  connection->want &=
      ~(FUSE_CAP_WRITEBACK_CACHE | FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_HANDLE_KILLPRIV);
  connection->max_write = mib;
  connection->max_background = max_background_requests;
}

std::string options_for(const Mounted& as) {
  std::string options = "-odefault_permissions,noatime,subtype=railyard,fsname=";
  for (const char letter : as.source) {
    if (letter == ',' || letter == '\\') options += '\\';
    options += letter;
  }
  if (as.read_only) options += ",ro";
  if (as.allows_others) options += ",allow_other";
  return options;
}

/// Collects what libfuse and fusermount3 print, so that a failure is one message.
class CapturedErrors {
 public:
  CapturedErrors() {
    if (!original_ || !file_) fail_errno(errno, "make", "a file in memory");
    ::dup2(file_.get(), STDERR_FILENO);
  }
  CapturedErrors(const CapturedErrors&) = delete;
  CapturedErrors& operator=(const CapturedErrors&) = delete;
  ~CapturedErrors() { ::dup2(original_.get(), STDERR_FILENO); }

  [[nodiscard]] std::string text() const {
    std::string said(PIPE_BUF, '\0');
    said.resize(file_.read_at(0, said, "libfuse's message"));
    return std::string(trim(said));
  }

 private:
  Descriptor original_{::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)};
  Descriptor file_{::memfd_create("railyard", MFD_CLOEXEC)};
};

}  // namespace

Session::Session(Mount& mount, std::string folder, const Mounted& as) : folder_(std::move(folder)) {
  fuse_lowlevel_ops operations{.init = negotiate};
  add_name_operations(operations);
  add_status_operations(operations);
  add_file_operations(operations);
  add_lock_operations(operations);
  add_listing_operations(operations);

  std::string program = "railyard";
  std::string options = options_for(as);
  std::array words{program.data(), options.data()};
  fuse_args arguments{static_cast<int>(words.size()), words.data(), 0};
  const CapturedErrors errors;
  session_.reset(fuse_session_new(&arguments, &operations, sizeof operations, &mount));
  fuse_opt_free_args(&arguments);
  mount.session = session_.get();

  stop_on_signals(session_.get());
  if (!session_ || fuse_session_mount(session_.get(), folder_.c_str()) != 0) {
    serving = nullptr;
    fail(ErrorKind::denied,
         "cannot mount on {}: {}; a mount needs fusermount3, and the right to write to /dev/fuse "
         "and to the folder",
         folder_, errors.text());
  }
  device_ = device_of(folder_);
}

Session::~Session() {
  serving = nullptr;
  // libfuse unmounts by path, and another mount may be at that path by now.
  if (device_of(folder_) == device_) fuse_session_unmount(session_.get());
}

void Session::serve() {
#if FUSE_USE_VERSION >= 312
  // Requests mostly wait for the store, and only concurrent closes can share a commit. Through its
  // older interface, this libfuse would stop at 10 threads.
  constexpr unsigned max_threads = 128;
  const std::unique_ptr<fuse_loop_config, void (*)(fuse_loop_config*)> threads(
      fuse_loop_cfg_create(), fuse_loop_cfg_destroy);
  fuse_loop_cfg_set_max_threads(threads.get(), max_threads);
  fuse_loop_cfg_set_idle_threads(threads.get(), max_idle_threads);
  const int result = fuse_session_loop_mt(session_.get(), threads.get());
#else
  fuse_loop_config threads{.max_idle_threads = max_idle_threads};
  const int result = fuse_session_loop_mt(session_.get(), &threads);
#endif
  serving = nullptr;
  if (result < 0) fail_errno(-result, "serve", folder_);
}

}  // namespace railyard::fuse
