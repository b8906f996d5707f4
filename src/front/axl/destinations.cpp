#include "front/axl/destinations.hpp"

#include <map>

#include "base/codec.hpp"
#include "front/axl/failure.hpp"
#include "fs/internal.hpp"

namespace railyard::axl {
namespace {

/// The two ends of a copy, as internal::resolve() gives them.
struct Copy {
  std::string source;
  std::string source_disk;
  std::string destination;
  std::string destination_disk;

  static void fields(auto& self, auto& codec) {
    codec(self.source, self.source_disk, self.destination, self.destination_disk);
  }
};

std::vector<Copy> copies_in(const std::vector<FileList>& files_of_ranks) {
  std::vector<Copy> copies;
  for (const FileList& file_list : files_of_ranks) {
    for (const FilePair& pair : file_list) {
      auto [source, source_disk] = internal::resolve(pair.source);
      auto [destination, destination_disk] = internal::resolve(pair.destination);
      copies.push_back({std::move(source), std::move(source_disk), std::move(destination),
                        std::move(destination_disk)});
    }
  }
  return copies;
}

void compare(const std::vector<std::vector<Copy>>& ranks) {
  struct First {
    std::size_t rank = 0;
    const Copy* copy = nullptr;
  };
  // By destination, and then by its disk, which is empty if machines share it.
  std::map<std::string_view, std::map<std::string_view, First>> firsts;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const Copy& copy : ranks[rank]) {
      auto& disks = firsts[copy.destination];
      // One machine's own disk may be what the others have mounted.
      const bool is_apart = !copy.destination_disk.empty() && !disks.contains("");
      const First first =
          is_apart || disks.empty()
              ? disks.try_emplace(copy.destination_disk, First{rank, &copy}).first->second
              : disks.begin()->second;
      const bool same_source =
          first.copy->source == copy.source && first.copy->source_disk == copy.source_disk;
      // Conflicts among one rank's own files are refused later, by its copy.
      if (first.rank == rank || same_source) continue;
      refuse("{} of rank {} and {} of rank {} would both land on {}; give each a name of its own",
             first.copy->source, first.rank, copy.source, rank, copy.destination);
    }
  }
}

}  // namespace

void refuse_shared_destinations(const Group& group, const std::vector<FileList>& own) {
  if (group.size() == 1) return;
  std::string encoded;
  agree(group, [&] { encoded = railyard::encode(copies_in(own)); });
  const std::vector<std::string> gathered = group.gather(encoded);
  agree(group, [&] {
    std::vector<std::vector<Copy>> ranks;
    ranks.reserve(gathered.size());
    for (const std::string& each : gathered)
      ranks.push_back(railyard::decode<std::vector<Copy>>(each, "a rank's destinations"));
    compare(ranks);
  });
}

}  // namespace railyard::axl
