#include "checkpoint/bypass.hpp"

#include "base/error.hpp"
#include "checkpoint/file_assignment.hpp"
#include "checkpoint/stream_io.hpp"
#include "container/format/index.hpp"
#include "container/format/object_class.hpp"
#include "container/ops/links.hpp"
#include "container/pool/pooled_store.hpp"
#include "data/segment_payload.hpp"
#include "io/parallel.hpp"

namespace railyard::checkpoint {
namespace {

void count_in_quota(Container& container, const PendingVersion& transfer, const Dataset& dataset) {
  if (pool_of(container.store()) == nullptr || !container.is_open(transfer)) return;
  const auto begun = container.reserve_dataset(dataset.pending_version());
  if (!begun || begun->transfer.id == transfer.id) return;
  fail(ErrorKind::unavailable, "the target that {} was written to is away; write it again",
       dataset.name());
}

void make_read_only(Store& store, const Plan& plan, const VersionSink& sink) {
  for (std::size_t number = 0; number < plan.batch_count(); ++number) {
    const std::vector<Segment> batch = plan.batch(number);
    parallel_for(batch.size(), store.traits().concurrency, [&](std::size_t index) {
      if (batch[index].entry.type != FileType::file || batch[index].part > 0) return;
      const FileSpec file = sink.file_spec_for(batch[index]);
      Attributes attributes = file.attributes.value();
      attributes.mode &= 0555;
      set_mode_and_time(store.url(file.key), attributes);
    });
  }
}

}  // namespace

std::string why_cannot_bypass(Container& container) {
  Store& store = container.store();
  if (!store.traits().file_system) return "";
  if (container.open()) {
    const Placement placement = container.placement();
    if (placement.pack) return "the container packs its files";
    if (placement.incremental) return "its versions are incremental";
    if (!has_only_plain_files(placement))
      return fmt::format("the container has the class {}, and not S1", placement.object_class);
  }
  for (Store* target : store.with_targets()) {
    if (target->is_enabled() && !target->traits().file_system)
      return fmt::format("the pool's target for {} is not a folder", target->url(""));
  }
  return "";
}

VersionRecord commit_in_place(SaveSession& session, const Dataset& dataset,
                              const std::vector<RankFiles>& files_of_ranks, Baseline& baseline,
                              bool is_routed) {
  Container& container = session.container();
  const PendingVersion& transfer = session.transfer();
  container.open();
  count_in_quota(container, transfer, dataset);
  Store& store = container.store();
  const Context& context = container.context();
  Plan plan(false, context.counters);
  plan_rank_files(plan, files_of_ranks, store, transfer.folder, context);

  VersionSink sink(store, {transfer}, context.runtime);
  std::vector<std::string> summaries;
  for (std::size_t batch = 0; batch < plan.batch_count(); ++batch) {
    std::vector<WrittenSegment> written;
    for (const Segment& segment : plan.batch(batch)) {
      written.push_back({segment, sink.file_spec_for(segment).key, false,
                         recorded_checksums(segment).value(), recorded_hashes(segment)});
    }
    summaries.push_back(sink.summarize(written));
  }
  VersionRecord version{transfer, sink.finish(sink.combine(summaries))};
  version.transfer.files = dataset.files;
  version.transfer.bytes = dataset.bytes;
  version.transfer.nodes = 0;
  baseline.require_unchanged(context);
  make_read_only(store, plan, sink);
  baseline.accept_times(context);
  mark_links_pending(store, version, is_routed);
  return session.commit(version, true);
}

}  // namespace railyard::checkpoint
