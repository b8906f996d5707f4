#include "api/c_call.hpp"

#include <new>

#include "railyard/file_system.hpp"
#include "railyard/fs.h"
#include "railyard/text.hpp"

namespace railyard {
namespace {

thread_local std::string last_c_error;

int record_failure(int code, const char* message) noexcept {
  try {
    last_c_error = message;
  } catch (const std::bad_alloc&) {
    last_c_error.clear();
  }
  return code;
}

}  // namespace

int code_of_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record_failure(errno_of(error), error.what());
  } catch (const std::bad_alloc&) {
    return record_failure(ENOMEM, "out of memory");
  } catch (const std::exception& error) {
    return record_failure(EIO, error.what());
  }
}

void refuse_call(int code, ErrorKind kind, const std::string& message) {
  throw FileError(kind, printable(message), code);
}

std::vector<std::pair<std::string, std::string>> pairs_from(const char* const* pairs,
                                                            std::string_view what) {
  std::vector<std::pair<std::string, std::string>> split;
  for (; pairs != nullptr && *pairs != nullptr; ++pairs) {
    const std::string_view pair = *pairs;
    const std::size_t equals = pair.find('=');
    if (equals == std::string_view::npos)
      fail(ErrorKind::invalid, "the {} '{}' has no value; write NAME=VALUE", what, pair);
    split.emplace_back(pair.substr(0, equals), pair.substr(equals + 1));
  }
  return split;
}

Settings settings_from(const char* const* pairs) {
  Settings settings;
  for (const auto& [name, value] : pairs_from(pairs, "setting")) settings.set(name, value);
  return settings;
}

}  // namespace railyard

const char* railyard_last_error(void) { return railyard::last_c_error.c_str(); }
