#pragma once

#include <gmock/gmock.h>

#include <string>

#include "railyard/error.hpp"

namespace railyard {

/// The message of the error that the action must throw, which must be of this kind.
template <class Action>
std::string refusal(const Action& action, ErrorKind kind = ErrorKind::invalid) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return {};
}

}  // namespace railyard
