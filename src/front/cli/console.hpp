#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Writes to standard error: messages, and below them, on a terminal, one status line that is
// redrawn in place. Thread-safe. Write errors are ignored, as there is nowhere to report them.
namespace railyard::cli::console {

/// Prints "railyard: MESSAGE", made printable.
void say(std::string_view message);

/// Whether a status line can be shown.
bool is_terminal();

/// The longest status line that does not wrap.
std::size_t status_width();

/// Replaces the status line. An empty one removes it.
void show_status(std::string line);

}  // namespace railyard::cli::console
