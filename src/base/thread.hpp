#pragma once

#include <functional>
#include <stop_token>
#include <thread>

namespace railyard {

/// Starts a thread that takes no signals: those belong to the host program.
std::jthread start_thread(std::function<void(std::stop_token)> body);

}  // namespace railyard
