#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "railyard/client.hpp"

namespace railyard {

/// Moves single plain files and objects to and from memory. Calls behave as Client's do. To read
/// objects whole, or many of them, use a Prefetcher.
class RAILYARD_API Objects {
 public:
  /// Writes a stream of unknown length as one file. It appears whole at close(), or not at all if
  /// the writer is destroyed first. For one thread at a time, in the process that opened it. After
  /// an exception it may only be destroyed.
  class RAILYARD_API Writer {
   public:
    struct State;

    /// The caller may reuse the bytes as soon as this returns.
    void write(std::string_view bytes) const;
    /// Returns once the file is durable.
    Summary close() const;
    /// How many parts have been sent, or are on their way.
    [[nodiscard]] std::uint64_t part_count() const;

   private:
    friend class Objects;
    std::shared_ptr<State> state_;
  };

  /// Reads anywhere in one file, and fetches ahead of reads that follow each other. Once the file
  /// has been replaced, a read may throw ErrorKind::source_changed, but never gives the new bytes.
  /// Thread-safe, and usable in a forked child.
  class RAILYARD_API Reader {
   public:
    struct State;

    [[nodiscard]] std::uint64_t size() const;
    /// Fills the buffer unless the file ends first, and returns the count.
    std::size_t read(std::uint64_t offset, std::span<char> buffer) const;

   private:
    friend class Objects;
    std::shared_ptr<State> state_;
  };

  explicit Objects(Client client = Client()) : client_(std::move(client)) {}

  /// Returns nothing only if there is provably no such file or folder. A missing bucket is an
  /// error. Links are followed. The result's path is the location's last name.
  [[nodiscard]] std::optional<FileInfo> stat(std::string_view location,
                                             const Monitor& monitor = {}) const;

  /// Replaces a file, whole and durably, and makes the folders above it. The bytes are sent from
  /// where they lie, and must not change until it returns.
  Summary put(std::string_view location, std::string_view bytes, const Monitor& monitor = {}) const;

  [[nodiscard]] Writer create(std::string_view location, const Monitor& monitor = {}) const;
  [[nodiscard]] Reader open(std::string_view location) const;

 private:
  Client client_;
};

}  // namespace railyard
