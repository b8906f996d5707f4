#include "container/verify.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/parallel.hpp"
#include "container/index.hpp"
#include "container/union.hpp"
#include "transfer/segment_payload.hpp"

namespace railyard {
namespace {

constexpr std::size_t most_damage_listed = 1000;

}  // namespace

void verify_version(Store& store, const VersionRecord& version, Verification& report,
                    Context& context) {
  const std::string& name = version.transfer.name;
  const std::size_t listed_before = report.damage.size();
  const auto note = [&](const std::string& path, const Error& error) {
    if (report.damage_count++ < most_damage_listed)
      report.damage.push_back({name, path, error.what()});
  };

  const Sources sources{&store};
  Plan plan(any_remote(sources), context.tally);
  try {
    scan_index(store, version.tree, [&](const IndexEntry& file) {
      if (file.entry.type == FileType::file) plan.add(file.entry, file.extents);
    });
    for (std::uint32_t node = 0; node < version.transfer.nodes; ++node) {
      scan_index(store, tree_of_node(store, version, node), [](const IndexEntry&) {});
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    note("", error);
  }
  plan.close();

  std::mutex mutex;
  std::size_t next_batch = 0;
  std::vector<Segment> waiting;
  std::set<std::uint64_t> damaged_files;
  const auto check_next = [&] {
    std::unique_lock lock(mutex);
    while (waiting.empty() && next_batch < plan.batch_count()) {
      waiting = plan.batch(next_batch++);
      std::ranges::reverse(waiting);
    }
    if (waiting.empty()) return false;
    const Segment segment = std::move(waiting.back());
    waiting.pop_back();
    lock.unlock();

    try {
      if (!segment.sources.empty()) SegmentPayload(segment, sources, false).read_through(context);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      lock.lock();
      if (segment.parts == 1 || damaged_files.insert(segment.ordinal).second) {
        note(segment.entry.path, error);
      }
    }
    context.tally.moved_bytes += segment.length;
    return true;
  };
  StopScope scope(context);
  repeat_in_parallel(std::min<std::size_t>(width_for(sources), plan.segment_count()), check_next,
                     [&] { scope.stop(); });

  std::ranges::sort(std::span(report.damage).subspan(listed_before), {}, &Damage::path);
  report.versions.push_back(name);
}

}  // namespace railyard
