// The calls of scr.h under the names that Fortran compilers give them. Each string's length follows
// the other arguments. Compilers pass it as an int or a size_t, in a register that an int can read.

#include <algorithm>
#include <array>
#include <string>

#include "base/error.hpp"
#include "front/scr/library.hpp"
#include "front/scr/world.hpp"
#include "railyard/scr/scr.h"

namespace railyard::scr {
namespace {

using Name = std::array<char, SCR_MAX_FILENAME>;

std::string unpadded(const char* text, int length) {
  const std::string_view padded(text, length);
  return std::string(padded.substr(0, padded.find_last_not_of(' ') + 1));
}

/// Copies the text into a Fortran string, padded with spaces. Returns the value for IERROR.
int assign(std::string_view text, char* variable, int length) {
  return mpi::attempt([&] {
    if (text.size() > static_cast<std::size_t>(length)) {
      fail(ErrorKind::invalid,
           "{} does not fit in {} characters; declare the variable with LEN=SCR_MAX_FILENAME", text,
           length);
    }
    std::fill(std::ranges::copy(text, variable).out, variable + length, ' ');
  });
}

int configure(const char* config, int config_length, char* value, int value_length) {
  Library::Reply reply;
  const int status = attempt_on_all(
      [&] { reply = Library::instance().configure(unpadded(config, config_length)); });
  if (status != SCR_SUCCESS || !reply.was_question) return status;
  const int code = assign(reply.answer.value_or(""), value, value_length);
  return reply.answer ? code : 1;
}

}  // namespace
}  // namespace railyard::scr

using railyard::scr::assign;
using railyard::scr::Name;
using railyard::scr::unpadded;

extern "C" {
#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)

void scr_init_(int* error) { *error = SCR_Init(); }
void scr_finalize_(int* error) { *error = SCR_Finalize(); }

void scr_config_(const char* config, char* value, int* error, int config_length, int value_length) {
  *error = railyard::scr::configure(config, config_length, value, value_length);
}

void scr_route_file_(const char* name, char* file, int* error, int name_length, int file_length) {
  Name routed{};
  *error = SCR_Route_file(unpadded(name, name_length).c_str(), routed.data());
  if (*error == SCR_SUCCESS) *error = assign(routed.data(), file, file_length);
}

void scr_start_output_(const char* name, const int* flags, int* error, int length) {
  *error = SCR_Start_output(unpadded(name, length).c_str(), *flags);
}

void scr_complete_output_(const int* valid, int* error) { *error = SCR_Complete_output(*valid); }
void scr_start_checkpoint_(int* error) { *error = SCR_Start_checkpoint(); }

void scr_complete_checkpoint_(const int* valid, int* error) {
  *error = SCR_Complete_checkpoint(*valid);
}

void scr_have_restart_(int* flag, char* name, int* error, int length) {
  Name found{};
  *error = SCR_Have_restart(flag, found.data());
  if (*flag != 0) *error = assign(found.data(), name, length);
}

void scr_start_restart_(char* name, int* error, int length) {
  Name found{};
  *error = SCR_Start_restart(found.data());
  if (*error == SCR_SUCCESS) *error = assign(found.data(), name, length);
}

void scr_complete_restart_(const int* valid, int* error) { *error = SCR_Complete_restart(*valid); }
void scr_need_checkpoint_(int* flag, int* error) { *error = SCR_Need_checkpoint(flag); }
void scr_should_exit_(int* flag, int* error) { *error = SCR_Should_exit(flag); }

void scr_current_(const char* name, int* error, int length) {
  *error = SCR_Current(unpadded(name, length).c_str());
}

void scr_drop_(const char* name, int* error, int length) {
  *error = SCR_Drop(unpadded(name, length).c_str());
}

void scr_delete_(const char* name, int* error, int length) {
  *error = SCR_Delete(unpadded(name, length).c_str());
}

void scr_get_version_(char* version, int* error, int length) {
  *error = assign(SCR_Get_version(), version, length);
}

// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
}
