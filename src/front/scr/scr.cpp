#include "railyard/scr/scr.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "front/scr/library.hpp"
#include "front/scr/world.hpp"

namespace railyard::scr {
namespace {

int collective(const std::function<void(Session&)>& call) {
  return attempt_on_all([&] {
    Session& session = Library::instance().session();
    agree(*session.world, [&] { call(session); });
  });
}

void require(const void* argument, std::string_view call, std::string_view what) {
  if (argument == nullptr) fail(ErrorKind::invalid, "{} got NULL; give it {}", call, what);
}

void require_fits(std::string_view name) {
  if (name.size() < SCR_MAX_FILENAME) return;
  fail(ErrorKind::invalid, "{:.200}... is {} bytes long, over SCR_MAX_FILENAME; use a shorter name",
       name, name.size());
}

void copy_name_to(const std::string& name, char* buffer) {
  if (buffer == nullptr) return;
  require_fits(name);
  std::memcpy(buffer, name.c_str(), name.size() + 1);
}

Purpose purpose_of(int flags) {
  if (flags == SCR_FLAG_CHECKPOINT) return Purpose::checkpoint;
  if (flags == SCR_FLAG_OUTPUT || flags == SCR_FLAG_NONE) return Purpose::output;
  if (flags == (SCR_FLAG_CHECKPOINT | SCR_FLAG_OUTPUT)) return Purpose::both;
  fail(ErrorKind::invalid,
       "SCR_Start_output got the flags {}; give SCR_FLAG_CHECKPOINT, SCR_FLAG_OUTPUT or both",
       flags);
}

int start_output(std::string_view name, int flags) {
  return collective([&](Session& session) {
    Purpose purpose{};
    agree(*session.world, [&] {
      require_fits(name);
      purpose = purpose_of(flags);
    });
    session.dataset = session.checkpointer.start_output(name, purpose, "scr.dataset.");
    session.trace(fmt::format("writing {}", session.dataset));
  });
}

int complete(bool (Checkpointer::*phase)(bool), int valid, std::string_view consequence) {
  return collective([&](Session& session) {
    if ((session.checkpointer.*phase)(valid != 0)) return session.trace("completed");
    if (valid != 0) return;  // A rank that was not valid fails the call for all.
    fail(ErrorKind::failed, "the application says that {} is not valid, so {}", session.dataset,
         consequence);
  });
}

/// Collective. Stores the answer to a yes-or-no question in `*flag`, or 0 after a failure.
int ask(std::string_view call, int* flag, const std::function<bool(Checkpointer&)>& question) {
  bool answer = false;
  const int code = collective([&](Session& session) {
    answer = question(session.checkpointer);
    require(flag, call, "the address of a flag");
  });
  if (flag != nullptr) *flag = code == SCR_SUCCESS && answer ? 1 : 0;
  return code;
}

int manage(std::string_view call, void (Checkpointer::*action)(std::string_view),
           const char* name) {
  return collective([&](Session& session) {
    agree(*session.world, [&] { require(name, call, "the name of a dataset"); });
    (session.checkpointer.*action)(name);
  });
}

int route(const char* name, char* file) {
  return mpi::attempt([&] {
    require(name, "SCR_Route_file", "the name of a file");
    require(file, "SCR_Route_file", "a buffer of SCR_MAX_FILENAME bytes");
    if (*name == '\0') fail(ErrorKind::invalid, "SCR_Route_file got an empty name; name a file");
    require_fits(name);
    Library& library = Library::instance();
    if (!library.is_open()) Checkpointer::unshare(name);
    copy_name_to(library.is_open() ? library.session().checkpointer.route(name) : name, file);
  });
}

}  // namespace
}  // namespace railyard::scr

namespace scr = railyard::scr;
using railyard::Checkpointer;
using scr::Library;

int SCR_Init() {
  return scr::attempt_on_all([] { Library::instance().open(); });
}

int SCR_Finalize() {
  return scr::attempt_on_all([] { Library::instance().close(); });
}

const char* SCR_Config(const char* config) {
  const char* answer = nullptr;
  scr::attempt_on_all([&] {
    const auto reply = Library::instance().configure(config == nullptr ? "" : config);
    if (reply.answer) answer = ::strdup(reply.answer->c_str());
  });
  return answer;
}

const char* SCR_Configf(const char* format, ...) {
  if (format == nullptr) return nullptr;
  char* config = nullptr;
  std::va_list arguments;
  va_start(arguments, format);
  const int length = ::vasprintf(&config, format, arguments);
  va_end(arguments);
  if (length < 0) {
    railyard::log_stderr("SCR_Configf cannot format its arguments; check them");
    return nullptr;
  }
  const char* answer = SCR_Config(config);
  std::free(config);
  return answer;
}

int SCR_Route_file(const char* name, char* file) { return scr::route(name, file); }

int SCR_Start_output(const char* name, int flags) {
  return scr::start_output(name == nullptr ? "" : name, flags);
}

int SCR_Complete_output(int valid) {
  return scr::complete(&Checkpointer::complete_output, valid, "it is dropped");
}
int SCR_Start_checkpoint() { return scr::start_output("", SCR_FLAG_CHECKPOINT); }
int SCR_Complete_checkpoint(int valid) { return SCR_Complete_output(valid); }

int SCR_Have_restart(int* flag, char* name) {
  return scr::ask("SCR_Have_restart", flag, [&](Checkpointer& checkpointer) {
    const auto found = checkpointer.have_restart();
    if (found) scr::copy_name_to(*found, name);
    return found.has_value();
  });
}

int SCR_Start_restart(char* name) {
  return scr::collective([&](scr::Session& session) {
    session.dataset = session.checkpointer.start_restart();
    session.trace(fmt::format("restarting from {}", session.dataset));
    scr::copy_name_to(session.dataset, name);
  });
}

int SCR_Complete_restart(int valid) {
  return scr::complete(&Checkpointer::complete_restart, valid, "this run passes over it");
}

int SCR_Need_checkpoint(int* flag) {
  return scr::ask("SCR_Need_checkpoint", flag, &Checkpointer::need_checkpoint);
}

int SCR_Should_exit(int* flag) {
  return scr::ask("SCR_Should_exit", flag, &Checkpointer::should_exit);
}

int SCR_Current(const char* name) {
  return scr::manage("SCR_Current", &Checkpointer::set_current, name);
}

int SCR_Drop(const char* name) { return scr::manage("SCR_Drop", &Checkpointer::drop, name); }
int SCR_Delete(const char* name) { return scr::manage("SCR_Delete", &Checkpointer::remove, name); }

char* SCR_Get_version() {
  static char version[] = SCR_VERSION;
  return version;
}
