#include "transfer/work.hpp"

#include <atomic>
#include <set>

#include "base/codec.hpp"
#include "data/segment_payload.hpp"
#include "io/parallel.hpp"
#include "store/file_refusal.hpp"
#include "store/memory_payload.hpp"
#include "transfer/audit.hpp"
#include "transfer/failure_policy.hpp"
#include "transfer/uploads.hpp"
#include "transfer/validation.hpp"

namespace railyard {
namespace {

using Node = ReceiptTree::Node;

constexpr std::size_t max_uploads_begun_early = 64;

/// The first field of a Receipt.
struct ReceiptHead {
  std::uint64_t bytes = 0;

  static void fields(auto& self, auto& codec) { codec(self.bytes); }
};

Receipt root_receipt_of(const Transfer& transfer) {
  const ReceiptTree receipts = receipts_of(transfer);
  return read_receipt(transfer, receipts.require(receipts.root()));
}

// A transfer that gives files up meets a refusal again when it sends the entry, and lists it then.
void write_early(const Transfer& transfer, const std::function<void()>& write) {
  catch_refusal(transfer.failures != nullptr, write);
}

// Otherwise all workers that share a file would each begin an upload, and race to record theirs.
// Evenly spaced batches show every file that takes more than the space between them.
void begin_shared_uploads(const Transfer& transfer) {
  const std::size_t count = transfer.plan.batch_count();
  std::map<std::uint64_t, Segment> files;
  for (std::size_t batch = 0; batch < count; batch += divide_up(count, max_uploads_begun_early)) {
    const std::vector<Segment> segments = transfer.plan.batch(batch);
    if (segments.empty()) continue;
    const Segment& first = segments.front();
    if (first.part > 0 && transfer.sink.write_mode_of(first) == Sink::WriteMode::plain)
      files.emplace(first.ordinal, first);
  }
  Uploads uploads(*transfer.destination, transfer.work_folder + std::string(uploads_folder),
                  transfer.transfer_id, false);
  parallel_for(files.size(), concurrency_of(transfer), [&](std::size_t index) {
    const Segment& segment = std::next(files.begin(), static_cast<std::ptrdiff_t>(index))->second;
    SegmentPayload source(segment, transfer.sources, false);
    const FileSpec file = file_with_metadata(transfer, segment, source);
    write_early(transfer, [&] { uploads.join(segment.ordinal, file, [] { return false; }); });
  });
}

}  // namespace

ReceiptTree receipts_of(const Transfer& transfer) {
  return {transfer.keeps_bookkeeping ? transfer.destination : nullptr,
          transfer.work_folder + std::string(receipts_folder), transfer.plan.batch_count()};
}

std::size_t concurrency_of(const Transfer& transfer) {
  Sources all = transfer.sources;
  if (transfer.destination != nullptr) all.push_back(transfer.destination);
  return concurrency_for(all);
}

FileSpec file_with_metadata(const Transfer& transfer, const Segment& segment,
                            SegmentPayload& payload) {
  FileSpec file = transfer.sink.file_spec_for(segment);
  if (transfer.sink.wants_checksums() || !is_plain_object(segment, transfer.sources)) return file;
  file.metadata = [&payload, is_upload = segment.parts > 1] {
    try {
      return payload.metadata();
    } catch (const Error& error) {
      // The sender of the first part meets the same error, and gives up just this file.
      if (!is_upload || !concerns_one_file(error)) throw;
      return ObjectMetadata();
    }
  };
  return file;
}

Receipt read_receipt(const Transfer& transfer, std::string_view encoded) {
  const std::string location =
      transfer.destination != nullptr ? transfer.destination->url(transfer.work_folder) : "";
  return read_bookkeeping(location, [&] { return parse_receipt(encoded, location); });
}

void make_folders_early(const Transfer& transfer) {
  const auto writer = transfer.destination->writer(transfer.transfer_id);
  MemoryPayload nothing("");
  std::vector<Segment> above;
  for (std::size_t batch = 0; batch < transfer.plan.batch_count(); ++batch) {
    std::vector<Segment> segments = transfer.plan.batch(batch);
    for (Segment& segment : segments) {
      std::erase_if(above, [&](const Segment& folder) {
        return !segment.entry.path.starts_with(folder.entry.path);
      });
      if (&segment == &segments.front() || transfer.plan.head().archive) {
        for (const Segment& folder : std::exchange(above, {})) {
          write_early(transfer, [&] { writer->put(transfer.sink.file_spec_for(folder), nothing); });
        }
      }
      if (segment.entry.type == FileType::folder &&
          transfer.sink.write_mode_of(segment) == Sink::WriteMode::plain)
        above.push_back(std::move(segment));
    }
  }
  writer->flush();
}

void prepare_work(const Transfer& transfer, Context& context) {
  if (transfer.resumed) audit_work(transfer, context);
  if (transfer.destination->traits().file_system) make_folders_early(transfer);
  // In any other transfer, a file may turn out to need no upload.
  if (!transfer.resumed && !transfer.skips_matches) begin_shared_uploads(transfer);
}

std::string summary_of_work(const Transfer& transfer) { return root_receipt_of(transfer).summary; }

Failures failures_of_work(const Transfer& transfer) { return root_receipt_of(transfer).failures; }

std::uint64_t bytes_done_in(Store& store, const std::string& work_folder) {
  // Each node of a node-local save has a tree of its own.
  std::map<std::string, std::set<Node>> trees;
  store.list(work_folder, Listing::tree, [&](const ObjectInfo& info) {
    const auto node = Node::parse(name_in_parent(info.key));
    const std::size_t start = info.key.rfind(receipts_folder);
    if (node && start != std::string::npos)
      trees[info.key.substr(0, start + receipts_folder.size())].insert(*node);
    return true;
  });
  std::vector<std::pair<std::string, Node>> highest;
  for (const auto& [folder, nodes] : trees) {
    for (const Node node : nodes) {
      if (!nodes.contains(node.parent())) highest.emplace_back(folder, node);
    }
  }
  std::atomic<std::uint64_t> bytes = 0;
  parallel_for(highest.size(), store.traits().concurrency, [&](std::size_t index) {
    const auto& [folder, node] = highest[index];
    const auto receipt = ReceiptTree(&store, folder, 1).fetch(node);
    if (receipt) bytes += decode<ReceiptHead>(*receipt, store.url(folder)).bytes;
  });
  return bytes;
}

void discard_work(Store& destination, const std::string& work_folder) {
  Uploads::abort_all(destination, work_folder);
  remove_tree(destination, work_folder);
}

void discard_late_work(Store& destination, const std::string& work_folder) {
  if (Uploads::abort_all(destination, work_folder) || destination.traits().file_system)
    remove_tree(destination, work_folder);
}

}  // namespace railyard
