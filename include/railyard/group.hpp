#pragma once

#include <cstdint>
#include <span>

#include "railyard/export.hpp"

namespace railyard {

/// The processes of a job, and a way to pass bytes between them. railyard/mpi.hpp has one for MPI.
/// It is used only inside collective calls, on the thread that makes them.
class RAILYARD_API Group {
 public:
  struct Outgoing {
    std::uint32_t to = 0;
    std::span<const char> bytes;
  };
  struct Incoming {
    std::uint32_t from = 0;
    std::span<char> bytes;
  };

  virtual ~Group() = default;

  [[nodiscard]] virtual std::uint32_t rank() const = 0;
  [[nodiscard]] virtual std::uint32_t size() const = 0;

  /// Starts all the messages at once, and returns when all have completed. Messages from one rank
  /// to another match in order, and in size. None is empty, above 1 GiB, or for the caller itself.
  virtual void exchange(std::span<const Outgoing> outgoing, std::span<const Incoming> incoming) = 0;
};

}  // namespace railyard
