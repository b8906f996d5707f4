#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/log.hpp"
#include "railyard/mpi.hpp"

// Error handling that makes all ranks of MPI_COMM_WORLD fail together, with one message.
namespace railyard::scr {

using Step = std::function<void()>;

/// A failure whose message has been printed already.
struct ReportedError : std::exception {};

/// Which rank prints an error that was thrown outside agree().
enum class Reporter : std::uint8_t { this_rank, first_rank };

/// Runs the step and returns whether it succeeded. Prints any error but a ReportedError.
bool attempt(Reporter reporter, const Step& step) noexcept;

/// Collective. If the step throws on any rank, the lowest such rank prints the error, and all ranks
/// throw ReportedError.
void agree(const MpiGroup& world, const Step& step);

/// Collective.
bool holds_for_all(const MpiGroup& world, bool holds);

/// Collective. Returns rank 0's text.
std::string broadcast(const MpiGroup& world, std::string text);

}  // namespace railyard::scr
