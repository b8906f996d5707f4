#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "railyard/export.hpp"

namespace railyard {

/// The processes of a job, and a way to pass bytes between them. railyard/mpi.hpp has one for MPI.
/// It is used only inside collective calls, on the thread that makes them, unless duplicate() says
/// otherwise.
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

  /// Collective. Returns the same ranks as a group whose messages stay apart from this one's, and
  /// that another thread may use at the same time. Parity is then made in the background. Returns
  /// null, on all ranks, if threads are not allowed.
  virtual std::shared_ptr<Group> duplicate() { return nullptr; }
  /// Work that the ranks must finish goes on in the background for as long as the result lives.
  virtual std::shared_ptr<void> keep_open() { return nullptr; }
  /// The size of message that is worth the cost of one exchange(). The same on all ranks.
  [[nodiscard]] virtual std::size_t message_bytes() const { return std::size_t{256} << 10; }
};

}  // namespace railyard
