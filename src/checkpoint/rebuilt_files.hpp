#pragma once

#include <map>
#include <semaphore>

#include "checkpoint/dataset.hpp"
#include "store/unavailable_store.hpp"

namespace railyard::checkpoint {

/// The logical streams and parity of a dataset that a scavenger can read, from its own cache or
/// from the container.
struct Salvage {
  Sources sources;
  std::map<Rank, Share> shares;
  std::map<Rank, ParitySet> set_of;
  std::map<Rank, std::vector<Extent>> streams;
  /// By rank and parity set number.
  std::map<std::pair<Rank, std::uint32_t>, std::vector<Extent>> parities;

  void learn(const ParitySet& set);
  /// The extents of the stream or parity file that holds the fragment. Null if it is unavailable.
  [[nodiscard]] const std::vector<Extent>* find(const ParitySet& set,
                                                const ParitySet::Cell& cell) const;
  /// Whether the rank's logical stream can be read, or rebuilt from the available fragments.
  [[nodiscard]] bool yields(Rank rank) const;
};

/// A read-only store with some ranks' files, under the keys that a cache uses. It rebuilds missing
/// bytes from parity. It verifies the bytes that it reads; the caller must verify rebuilt bytes.
class RebuiltFiles final : public RefusingStore {
 public:
  RebuiltFiles(const Salvage& salvage, const std::vector<Rank>& ranks, const std::string& label);

  [[nodiscard]] StoreTraits traits() const override { return {.width = readers_at_once}; }
  std::unique_ptr<Reader> open(std::string_view key, const Fingerprint& expected) override;

 private:
  class FileReader;
  static constexpr std::size_t readers_at_once = 4;

  /// Where a file range lies in its rank's logical stream.
  struct Stretch {
    Rank rank = 0;
    std::uint64_t position = 0;
    std::uint64_t length = 0;
  };

  void read_stream(Rank rank, std::uint64_t position, std::span<char> buffer);
  void rebuild(const ParitySet& set, Rank rank, std::uint64_t position, std::span<char> buffer);

  const Salvage& salvage_;
  std::map<std::string, std::map<std::uint64_t, Stretch>, std::less<>> files_;
  std::counting_semaphore<> room_{readers_at_once};
};

}  // namespace railyard::checkpoint
