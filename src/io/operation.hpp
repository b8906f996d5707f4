#pragma once

#include <functional>

#include "io/context.hpp"

namespace railyard {

/// Runs a transfer or a flush, and then records `event` with its bytes, its time, what held it back
/// and any error. The event's message is its subject, such as "save of /a to /b". `work` may add to
/// the event.
void run_logged(const Context& context, Event event, const std::function<void(Event&)>& work);

}  // namespace railyard
