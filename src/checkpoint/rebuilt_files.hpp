#pragma once

#include <map>
#include <semaphore>

#include "checkpoint/dataset.hpp"
#include "store/source.hpp"

namespace railyard::checkpoint {

/// The logical streams and parity of a dataset that a scavenger can read, from its own cache or
/// from the container.
struct RebuildInputs {
  Sources sources;
  std::map<Rank, RankFiles> rank_files;
  std::map<Rank, ParitySet> set_of;
  std::map<Rank, std::vector<Extent>> streams;
  /// By rank and parity set number.
  std::map<std::pair<Rank, std::uint32_t>, std::vector<Extent>> parities;

  void add_set(const ParitySet& set);
  /// The extents of the stream or parity file that holds the fragment. Null if it is unavailable.
  [[nodiscard]] const std::vector<Extent>* find(const ParitySet& set,
                                                const ParitySet::Fragment& fragment) const;
  /// Whether the rank's logical stream can be read, or rebuilt from the available fragments.
  [[nodiscard]] bool can_read_or_rebuild(Rank rank) const;
};

/// Some ranks' files, under the keys that a cache uses. It rebuilds missing
/// bytes from parity. It verifies the bytes that it reads; the caller must verify rebuilt bytes.
class RebuiltFiles final : public Source {
 public:
  RebuiltFiles(const RebuildInputs& rebuild_inputs, const std::vector<Rank>& ranks,
               std::string label);

  [[nodiscard]] StoreTraits traits() const override { return {.concurrency = max_readers}; }
  [[nodiscard]] std::string url(std::string_view key) const override {
    return (label_ + '/').append(key);
  }
  std::unique_ptr<Reader> open(std::string_view key, const Fingerprint& expected) override;

 private:
  class FileReader;
  static constexpr std::size_t max_readers = 4;

  /// Where a file range lies in its rank's logical stream.
  struct StreamRange {
    Rank rank = 0;
    std::uint64_t position = 0;
    std::uint64_t length = 0;
  };

  void read_stream(Rank rank, std::uint64_t position, std::span<char> buffer);
  void rebuild(const ParitySet& set, Rank rank, std::uint64_t position, std::span<char> buffer);

  std::string label_;
  const RebuildInputs& rebuild_inputs_;
  std::map<std::string, std::map<std::uint64_t, StreamRange>, std::less<>> files_;
  std::counting_semaphore<> reader_slots_{max_readers};
};

}  // namespace railyard::checkpoint
