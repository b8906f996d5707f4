#include "container/ops/verify.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/damage.hpp"
#include "container/format/index.hpp"
#include "container/format/index_merge.hpp"
#include "container/ops/repair.hpp"
#include "data/segment_payload.hpp"
#include "io/parallel.hpp"
#include "transfer/transfer.hpp"

namespace railyard {
namespace {

constexpr std::size_t max_damage_listed = 1000;
constexpr std::size_t extents_at_once = 16384;

void add_to_report(Verification& report, Damage damage) {
  damage.cause = strip_damage_advice(std::move(damage.cause));
  if (report.damage_count++ < max_damage_listed) {
    report.damage.push_back(std::move(damage));
  } else if (!damage.repairable && std::ranges::all_of(report.damage, &Damage::repairable)) {
    // A full list must still show that data is lost.
    report.damage.back() = std::move(damage);
  }
}

// Reports repairable faults only. Unreadable data is reported by the read that follows.
void add_to_report(Verification& report, const std::string& version, const std::string& path,
                   const ScrubResult& result) {
  report.repaired_count += result.repaired;
  if (result.readable && result.faults.size() > result.repaired) {
    add_to_report(report, {version, path, result.faults.back(), true});
  }
}

class Verifier final : public Sink {
 public:
  Verifier(Store& store, const VersionRecord& version, Verification& report, Context& context,
           bool repair)
      : store_(store),
        version_(version),
        name_(version.transfer.name),
        report_(report),
        context_(context),
        repair_(repair),
        plan_(any_remote(sources_), context.counters) {}

  void run() {
    try {
      read_index();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      add_to_report(report_, {name_, "", error.what()});
    }
    check_objects();
    plan_.close();
    run_transfer({plan_, sources_, nullptr, *this}, context_);
  }

 private:
  void read_index() {
    add_to_report(report_, name_, "", check_shards(store_, version_.tree.root, repair_));
    std::size_t extents = 0;
    scan_index(store_, version_.tree, [&](const IndexEntry& file) {
      if (file.entry.type != FileType::file) return;
      files_.push_back(file);
      extents += 1 + file.extents.size();
      if (extents < extents_at_once) return;
      check_objects();
      extents = 0;
    });
    add_to_report(report_, name_, "", check_shards(store_, version_.node_trees, repair_));
    for (std::uint32_t node = 0; node < version_.transfer.nodes; ++node) {
      const TreeRef tree = tree_of_node(store_, version_, node);
      add_to_report(report_, name_, "", check_shards(store_, tree.root, repair_));
      scan_index(store_, tree, [](const IndexEntry&) {});
    }
  }

  // Railyard's own objects are checked whole, however many files they hold. Files that are not
  // wholly in readable objects of that kind are added to the plan, to be read as a restore would.
  void check_objects() {
    std::map<std::string_view, std::size_t> numbers;
    std::vector<std::pair<const IndexEntry*, const Extent*>> objects;
    for (const IndexEntry& file : files_) {
      for (const Extent& extent : file.extents) {
        if (!extent.cell_checksums.empty() && numbers.emplace(extent.key, objects.size()).second)
          objects.emplace_back(&file, &extent);
      }
    }
    std::vector<ScrubResult> results(objects.size());
    parallel_for(objects.size(), concurrency_for(sources_), [&](std::size_t index) {
      results[index] = check_object(*objects[index].second, targets_, repair_, context_);
    });
    for (std::size_t index = 0; index < objects.size(); ++index)
      add_to_report(report_, name_, objects[index].first->entry.path, results[index]);

    for (const IndexEntry& file : files_) {
      const auto is_vouched_for = [&](const Extent& extent) {
        return !extent.cell_checksums.empty() && results[numbers.at(extent.key)].readable;
      };
      if (!std::ranges::all_of(file.extents, is_vouched_for)) {
        plan_.add(file.entry, file.extents);
        continue;
      }
      ++context_.counters.files;
      context_.counters.bytes += file.entry.size;
      context_.counters.moved_bytes += file.entry.size;
    }
    files_.clear();
  }

  void consume(const Segment& segment, const Sources& sources, const Context& context) override {
    try {
      if (!segment.sources.empty()) SegmentPayload(segment, sources, false).read_through(context);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      const std::lock_guard lock(mutex_);
      if (segment.parts == 1 || damaged_files_.insert(segment.ordinal).second)
        add_to_report(report_, {name_, segment.entry.path, error.what()});
    }
  }

  Store& store_;
  const VersionRecord& version_;
  const std::string& name_;
  Verification& report_;
  Context& context_;
  bool repair_;
  Stores targets_ = store_.with_targets();
  Sources sources_ = targets_;
  Plan plan_;
  std::vector<IndexEntry> files_;

  std::mutex mutex_;
  std::set<std::uint64_t> damaged_files_;
};

}  // namespace

void verify_version(Store& store, const VersionRecord& version, Verification& report,
                    Context& context, bool repair) {
  const std::size_t listed_before = report.damage.size();
  Verifier(store, version, report, context, repair).run();
  std::ranges::sort(std::span(report.damage).subspan(listed_before), {}, &Damage::path);
  report.versions.push_back(version.transfer.name);
}

std::vector<Damage> damage_in(Store& store, const VersionRecord& version, const Context& context,
                              bool repair) {
  ProgressCounters uncounted;
  Context own{context.runtime, context.buffers, uncounted,
              context.stop,    context.notify,  context.log};
  Verification report;
  verify_version(store, version, report, own, repair);
  return report.damage;
}

void verify_catalogue(const Container& container, Verification& report, bool repair) {
  add_to_report(report, "", "",
                check_shards(container.store(), container.state().catalogue.root, repair));
}

void verify_log(const Container& container, Verification& report, bool repair) {
  add_to_report(report, "", "", check_records(container.store(), container.state(), repair));
}

}  // namespace railyard
