#include "transfer/work.hpp"

#include <atomic>
#include <set>

#include "base/parallel.hpp"
#include "store/memory_payload.hpp"
#include "transfer/match.hpp"
#include "transfer/segment_payload.hpp"
#include "transfer/soundness.hpp"
#include "transfer/uploads.hpp"

namespace railyard {
namespace {

using Node = ReceiptTree::Node;

constexpr std::size_t files_audited_at_once = 1024;

void make_shared_folders(const Transfer& transfer) {
  const auto writer = transfer.destination.writer(transfer.mark);
  MemoryPayload nothing("");
  std::vector<Segment> above;
  for (std::size_t batch = 0; batch < transfer.plan.batch_count(); ++batch) {
    std::vector<Segment> segments = transfer.plan.batch(batch);
    for (Segment& segment : segments) {
      std::erase_if(above, [&](const Segment& folder) {
        return !segment.entry.path.starts_with(folder.entry.path);
      });
      if (&segment == &segments.front()) {
        for (const Segment& folder : std::exchange(above, {})) {
          writer->put(transfer.ledger.place(folder), nothing);
        }
      }
      if (segment.entry.type == FileType::folder &&
          transfer.ledger.way_of(segment) == Ledger::Way::plain)
        above.push_back(std::move(segment));
    }
  }
  writer->flush();
}

// A temporary file lies open to whatever happens between two runs.
void audit_parts(const Transfer& transfer, const OpenFile& open, const Context& context,
                 const std::function<void(std::uint64_t)>& count) {
  Store& destination = transfer.destination;
  const FileSpec file = transfer.ledger.place(open.first);
  const auto key =
      open.upload.empty() ? std::nullopt : destination.staging_key(file.key, open.upload);
  if (!key || open.finished) return;
  const auto staged = destination.stat(*key, false);
  if (!staged && destination.has_become(file, open.upload, transfer.mark)) return;
  if (!staged || staged->fingerprint.size != file.size)
    throw StartOver(destination.locate(file.key));

  const Extent whole = Extent::of_plain(0, *key, {file.size});
  const Sources here{&destination};
  parallel_for(open.checksums.size(), width_for(here), [&](std::size_t index) {
    Segment part{.entry = open.first.entry,
                 .offset = open.first.offset + index * open.first.length};
    part.length = std::min(open.first.length, file.size - part.offset);
    part.sources = {whole.slice(part.offset, part.offset + part.length)};
    if (SegmentPayload(part, here, true).checksum(context) != open.checksums[index]) {
      throw StartOver(destination.locate(file.key));
    }
    count(part.length);
  });
}

}  // namespace

ReceiptTree receipts_of(const Transfer& transfer) {
  return {transfer.destination, transfer.work_folder + std::string(receipts_folder),
          transfer.plan.batch_count()};
}

std::map<Node, std::string> audit_work(const Transfer& transfer, Context& context) {
  Store& destination = transfer.destination;
  const ReceiptTree receipts = receipts_of(transfer);
  auto found = receipts.survey(destination.traits().width);
  // Counted as they are checked, so that a long audit is seen to get on.
  std::atomic<std::uint64_t> uncounted_bytes = 0;
  const auto count = [&](std::uint64_t bytes) {
    uncounted_bytes -= bytes;
    context.tally.skipped_bytes += bytes;
  };
  std::vector<OpenFile> runs;
  for (const auto& [node, encoded] : found) {
    const auto receipt = parse_receipt(encoded, destination.locate(transfer.work_folder));
    uncounted_bytes += receipt.bytes;
    std::ranges::copy(receipt.open_files, std::back_inserter(runs));
  }
  parallel_for(runs.size(), destination.traits().width,
               [&](std::size_t index) { audit_parts(transfer, runs[index], context, count); });
  std::set<std::uint64_t> unfinished;
  for (const OpenFile& run : runs) unfinished.insert(run.first.ordinal);

  std::vector<std::pair<std::size_t, Segment>> finished;
  const auto check_finished = [&] {
    parallel_for(finished.size(), destination.traits().width, [&](std::size_t index) {
      const auto& [batch, segment] = finished[index];
      const FileSpec file = transfer.ledger.place(segment);
      if (!destination.is_written(file, transfer.mark) &&
          !destination_matches(transfer, batch, segment, context)) {
        throw StartOver(destination.locate(file.key));
      }
      count(segment.length);
    });
    finished.clear();
  };
  for (std::size_t batch = 0; batch < transfer.plan.batch_count(); ++batch) {
    Node node{0, batch};
    while (!found.contains(node) && node != receipts.root()) node = node.parent();
    if (!found.contains(node)) continue;
    std::vector<Segment> segments = transfer.plan.batch(batch);
    if (!transfer.ledger.has_stowed(segments)) throw StartOver(destination.locate(""));
    for (Segment& segment : segments) {
      if (segment.part > 0 || unfinished.contains(segment.ordinal) ||
          transfer.ledger.way_of(segment) != Ledger::Way::plain)
        continue;
      finished.emplace_back(batch, std::move(segment));
    }
    if (finished.size() >= files_audited_at_once) check_finished();
  }
  check_finished();
  count(uncounted_bytes);
  return found;
}

void prepare_work(const Transfer& transfer, Context& context) {
  if (transfer.resumed) audit_work(transfer, context);
  if (transfer.destination.traits().file_system) make_shared_folders(transfer);
}

std::string summary_of_work(const Transfer& transfer) {
  const ReceiptTree receipts = receipts_of(transfer);
  return parse_receipt(receipts.require(receipts.root()),
                       transfer.destination.locate(transfer.work_folder))
      .summary;
}

std::uint64_t bytes_done_in(Store& store, const std::string& work_folder) {
  // Each node of a node-local save has a tree of its own.
  std::map<std::string, std::set<Node>> trees;
  store.list(work_folder, Listing::tree, [&](const ObjectInfo& info) {
    const auto node = Node::parse(name_in_parent(info.key));
    const std::string folder(parent_of(info.key));
    if (node && folder.ends_with(receipts_folder)) trees[folder].insert(*node);
    return true;
  });
  std::vector<std::pair<std::string, Node>> highest;
  for (const auto& [folder, nodes] : trees) {
    for (const Node node : nodes) {
      if (!nodes.contains(node.parent())) highest.emplace_back(folder, node);
    }
  }
  std::atomic<std::uint64_t> bytes = 0;
  parallel_for(highest.size(), store.traits().width, [&](std::size_t index) {
    const auto& [folder, node] = highest[index];
    const auto receipt = ReceiptTree(store, folder, 1).fetch(node);
    if (receipt) bytes += parse_receipt(*receipt, store.locate(folder)).bytes;
  });
  return bytes;
}

void discard_work(Store& destination, const std::string& work_folder) {
  Uploads::abort_all(destination, work_folder);
  remove_tree(destination, work_folder);
}

}  // namespace railyard
