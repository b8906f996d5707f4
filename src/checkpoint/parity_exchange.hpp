#pragma once

#include <map>
#include <set>

#include "checkpoint/flush_session.hpp"
#include "checkpoint/rebuilt_files.hpp"

namespace railyard::checkpoint {

/// What scavengers put in the container so that lost ranks can be rebuilt: for each surviving
/// member of their sets, the set's description and the member's parity. Its stream is in the
/// container already, unless its own part is held up too; then that is offered as well.
class Offers {
 public:
  explicit Offers(Delivery& delivery) : delivery_(delivery) {}

  /// The ranks of the own part whose files are missing or damaged. Reads it all.
  std::vector<Rank> find_damage();
  /// Makes those of the own cache's offers that these ranks need, and that nobody else is making.
  void make(const std::set<Rank>& lost);
  /// Reads those that are new, and returns how many there are.
  std::size_t refresh();
  Salvage salvage(const std::set<Rank>& lost);

 private:
  struct Offer {
    Rank rank = 0;
    ParitySet set;
    std::vector<Extent> parity;
    std::vector<Extent> stream;

    static void fields(auto& self, auto& codec) {
      codec(self.rank, self.set, self.parity, self.stream);
    }
  };

  const std::vector<Manifest>& own();
  std::vector<Extent> upload(const std::string& key, const std::vector<Extent>& extents);
  void add_delivered_stream(Salvage& salvage, const Share& share);

  Delivery& delivery_;
  std::optional<std::vector<Manifest>> own_;
  std::map<std::string, Offer> offers_;
};

}  // namespace railyard::checkpoint
