#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/log.hpp"
#include "railyard/mpi.hpp"

// How the ranks of MPI_COMM_WORLD come to fail together, with one message.
namespace railyard::scr {

using Step = std::function<void()>;

/// A failure that needs no more words.
struct Told : std::exception {};

/// Who prints a failure that the ranks have not agreed on.
enum class Teller : std::uint8_t { this_rank, first_rank };

/// Returns whether the step ran without an exception.
bool attempt(Teller teller, const Step& step) noexcept;

/// Collective. If the step throws on any rank, the lowest of them prints why, and all throw Told.
void agree(const MpiGroup& world, const Step& step);

/// Collective.
bool holds_for_all(const MpiGroup& world, bool holds);

/// Collective. Returns rank 0's text.
std::string broadcast(const MpiGroup& world, std::string text);

}  // namespace railyard::scr
