#pragma once

#include <map>
#include <set>

#include "checkpoint/flush_session.hpp"
#include "checkpoint/rebuilt_files.hpp"

namespace railyard::checkpoint {

/// Exchanges, through the container, what scavengers need to rebuild lost ranks. For each surviving
/// member of a lost rank's parity set, a scavenger uploads an *offer*: the set's description and
/// the member's parity. If the member's own part is not flushed yet, the offer has its logical
/// stream too.
class ParityExchange {
 public:
  explicit ParityExchange(FlushSession& session) : session_(session) {}

  /// Reads all of this cache's part, and returns the ranks whose files are missing or damaged.
  std::vector<Rank> find_damage();
  /// Uploads the offers from this cache that the `lost` ranks need, except those that another
  /// worker has claimed.
  void upload_offers(const std::set<Rank>& lost);
  /// Reads any new offers from the container, and returns the number of all known offers.
  std::size_t refresh();
  RebuildInputs rebuild_inputs(const std::set<Rank>& lost);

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
  void add_flushed_stream(RebuildInputs& inputs, const RankFiles& rank_files);

  FlushSession& session_;
  std::optional<std::vector<Manifest>> own_;
  std::map<std::string, Offer> offers_;
};

}  // namespace railyard::checkpoint
