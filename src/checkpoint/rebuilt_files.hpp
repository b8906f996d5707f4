#pragma once

#include <map>
#include <semaphore>

#include "checkpoint/dataset.hpp"
#include "store/unavailable_store.hpp"

namespace railyard::checkpoint {

/// What a scavenger can reach of a dataset's streams and parity, wherever they lie.
struct Salvage {
  Sources sources;
  std::map<Rank, Share> shares;
  std::map<Rank, ParitySet> set_of;
  std::map<Rank, std::vector<Extent>> streams;
  std::map<std::pair<Rank, std::uint32_t>, std::vector<Extent>> parities;  ///< By rank and set.

  void learn(const ParitySet& set);
  /// Null if it is out of reach.
  [[nodiscard]] const std::vector<Extent>* find(const ParitySet& set,
                                                const ParitySet::Cell& cell) const;
  /// Whether the rank's stream is there, or enough to rebuild it.
  [[nodiscard]] bool yields(Rank rank) const;
};

/// Reads like a cache that has some ranks' files, but makes what it must from parity. What it reads
/// is checked; what it makes is for the reader to check.
class RebuiltFiles final : public RefusingStore {
 public:
  RebuiltFiles(const Salvage& salvage, const std::vector<Rank>& ranks, const std::string& label);

  [[nodiscard]] StoreTraits traits() const override { return {.width = readers_at_once}; }
  std::unique_ptr<Reader> open(std::string_view key, const Fingerprint& expected) override;

 private:
  class FileReader;
  static constexpr std::size_t readers_at_once = 4;

  /// Where a piece lies in its rank's stream.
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
