#include "checkpoint/bypass.hpp"

#include "checkpoint/census.hpp"
#include "container/index.hpp"
#include "container/links.hpp"
#include "transfer/segment_payload.hpp"

namespace railyard::checkpoint {

VersionRecord commit_in_place(Container& container, const Reservation& transfer,
                              const Dataset& dataset, const std::vector<Share>& shares) {
  Store& store = container.store();
  const Context& context = container.context();
  Plan plan(false, context.tally);
  plan_shares(plan, shares, store, transfer.folder, context);

  IndexLedger ledger(store, {transfer}, context.runtime);
  std::vector<std::string> summaries;
  for (std::size_t batch = 0; batch < plan.batch_count(); ++batch) {
    std::vector<Arrival> arrivals;
    for (const Segment& segment : plan.batch(batch)) {
      arrivals.push_back(
          {segment, ledger.place(segment).key, false, recorded_checksums(segment).value()});
    }
    summaries.push_back(ledger.summarize(arrivals));
  }
  VersionRecord version{transfer, ledger.finish(ledger.combine(summaries))};
  version.transfer.files = dataset.files;
  version.transfer.bytes = dataset.bytes;
  version.transfer.nodes = 0;
  promise_links(store, version);
  return container.commit(version, true);
}

}  // namespace railyard::checkpoint
