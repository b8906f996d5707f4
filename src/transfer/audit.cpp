#include "transfer/audit.hpp"

#include <algorithm>
#include <atomic>

#include "data/segment_payload.hpp"
#include "io/parallel.hpp"
#include "transfer/failure_policy.hpp"
#include "transfer/match.hpp"
#include "transfer/validation.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

using Node = ReceiptTree::Node;

constexpr std::size_t segments_audited_at_once = 1024;

Hash128 hash_of(const Segment& segment, const Sources& sources, const Context& context) {
  SegmentHash hash;
  SegmentPayload payload(segment, sources, false, &hash);
  if (!payload.is_hole()) payload.read_through(context);
  return hash.value();
}

// Only plain files need hashing again: a version cannot change, and an object's ETag changes with
// its content.
bool is_from_plain_file(const Segment& segment, const Sources& sources) {
  return std::ranges::any_of(segment.sources, [&](const Extent& extent) {
    return !extent.is_checked() && !target_of(sources, extent.targets.at(0)).is_remote();
  });
}

class Audit {
 public:
  Audit(const Transfer& transfer, Context& context)
      : transfer_(transfer),
        destination_(*transfer.destination),
        context_(context),
        concurrency_(concurrency_of(transfer)),
        receipts_(receipts_of(transfer)) {}

  std::map<Node, std::string> run() {
    auto found = receipts_.find_highest(concurrency_);
    for (const auto& [node, encoded] : found) {
      Receipt receipt = read_receipt(transfer_, encoded);
      // A file that was given up must be tried again. Those that arrived will be found to match.
      const auto is_given_up = [](const PartialUpload& file) { return file.failure.has_value(); };
      if (!receipt.failures.empty() || std::ranges::any_of(receipt.partial_uploads, is_given_up))
        throw TransferStateLost(destination_.url(""));
      for (PartialUpload& file : receipt.partial_uploads)
        unfinished_.emplace(file.first.ordinal, std::move(file));
    }

    std::vector<std::size_t> batches;
    for (std::size_t batch = 0; batch < transfer_.plan.batch_count(); ++batch) {
      Node node{0, batch};
      while (!found.contains(node) && node != receipts_.root()) node = node.parent();
      if (found.contains(node)) batches.push_back(batch);
    }
    for (std::size_t first = 0; first < batches.size(); first += concurrency_) {
      const auto some =
          std::span(batches).subspan(first, std::min(concurrency_, batches.size() - first));
      std::vector<Receipt> leaves(some.size());
      parallel_for(some.size(), concurrency_, [&](std::size_t index) {
        const auto known = found.find({0, some[index]});
        leaves[index] = read_receipt(
            transfer_, known != found.end() ? known->second : receipts_.require({0, some[index]}));
      });
      for (std::size_t index = 0; index < some.size(); ++index) add(some[index], leaves[index]);
    }
    check_waiting();
    return found;
  }

 private:
  struct Item {
    std::size_t batch = 0;
    Segment segment;
    std::optional<Hash128> hash;  ///< None if it has no bytes, or was skipped.
  };

  void add(std::size_t batch, const Receipt& receipt) {
    std::vector<Segment> segments = transfer_.plan.batch(batch);
    if (!transfer_.sink.has_written_objects(segments))
      throw TransferStateLost(destination_.url(""));
    const std::size_t first = waiting_.size();
    for (Segment& segment : segments) waiting_.push_back({batch, std::move(segment)});
    for (const SentBytes& sent : receipt.sent) {
      if (sent.index_in_batch >= segments.size()) throw TransferStateLost(destination_.url(""));
      waiting_[first + sent.index_in_batch].hash = sent.hash;
    }
    if (waiting_.size() >= segments_audited_at_once) check_waiting();
  }

  void check_waiting() {
    parallel_for(waiting_.size(), concurrency_, [&](std::size_t index) {
      const Item& item = waiting_[index];
      const FileSpec file = transfer_.sink.file_spec_for(item.segment);
      if (!is_in_source(item) || !is_at_destination(item, file))
        throw TransferStateLost(destination_.url(file.key));
      // Counted segment by segment, so that a long audit shows progress.
      context_.counters.skipped_bytes += item.segment.length;
    });
    waiting_.clear();
  }

  [[nodiscard]] bool is_in_source(const Item& item) const try {
    return !item.hash || !is_from_plain_file(item.segment, transfer_.sources) ||
           hash_of(item.segment, transfer_.sources, context_) == item.hash;
  } catch (const Error& error) {
    if (transfer_.failures == nullptr || !concerns_one_file(error)) throw;
    return false;
  }

  [[nodiscard]] bool is_at_destination(const Item& item, const FileSpec& file) const {
    const Segment& segment = item.segment;
    if (segment.is_hard_link || transfer_.sink.write_mode_of(segment) != Sink::WriteMode::plain)
      return true;
    if (item.hash && transfer_.sink.final_store(destination_).traits().file_system)
      return has_hash(segment, file, *item.hash);

    // An object carries the transfer's id until somebody replaces it.
    if (segment.part > 0 || unfinished_.contains(segment.ordinal)) return true;
    const bool was_skipped = !item.hash && segment.length > 0;
    return (!was_skipped &&
            destination_.transfer_calls().is_written(file, transfer_.transfer_id)) ||
           destination_matches(transfer_, item.batch, segment, context_);
  }

  // Anything may change a file between two runs, even under a temporary name, so it is read again.
  [[nodiscard]] bool has_hash(Segment segment, const FileSpec& file, const Hash128& hash) const {
    std::string key = file.key;
    const auto open = unfinished_.find(segment.ordinal);
    if (open != unfinished_.end() && !open->second.finished) {
      const std::string& upload = open->second.upload;
      if (upload.empty()) return false;
      const auto staging = destination_.transfer_calls().staging_key(file.key, upload);
      if (!staging) return true;
      if (!destination_.transfer_calls().upload_completed(file, upload, transfer_.transfer_id))
        key = *staging;
    } else if (segment.part == 0 &&
               !destination_.transfer_calls().is_written(file, transfer_.transfer_id) &&
               !transfer_.skips_matches) {
      return false;
    }
    segment.sources = {Extent::of_plain(0, key, {file.size})
                           .slice(segment.offset, segment.offset + segment.length)};
    try {
      return hash_of(segment, {&destination_}, context_) == hash;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::source_changed && error.kind() != ErrorKind::denied) throw;
      return false;
    }
  }

  const Transfer& transfer_;
  Store& destination_;
  Context& context_;
  std::size_t concurrency_;
  ReceiptTree receipts_;
  std::map<std::uint64_t, PartialUpload> unfinished_;  ///< By ordinal.
  std::vector<Item> waiting_;
};

}  // namespace

std::map<Node, std::string> audit_work(const Transfer& transfer, Context& context) {
  return Audit(transfer, context).run();
}

void read_again(const Transfer& transfer, const std::vector<SentBytes>& sent,
                const Context& context,
                const std::function<void(const Segment&, const Error&)>& on_failure) {
  std::map<std::uint64_t, std::vector<SentBytes>> by_batch;
  for (const SentBytes& each : sent) {
    if (each.may_change_unseen) by_batch[each.batch].push_back(each);
  }
  const std::vector<std::pair<std::uint64_t, std::vector<SentBytes>>> batches(by_batch.begin(),
                                                                              by_batch.end());
  parallel_for(batches.size(), concurrency_for(transfer.sources), [&](std::size_t index) {
    const std::vector<Segment> segments = transfer.plan.batch(batches[index].first);
    for (const SentBytes& each : batches[index].second) {
      if (each.index_in_batch >= segments.size())
        throw TransferStateLost(transfer.destination->url(""));
      const Segment& segment = segments[each.index_in_batch];
      try {
        if (hash_of(segment, transfer.sources, context) == each.hash) continue;
        const Extent& source = segment.sources.at(0);
        fail_changed(target_of(transfer.sources, source.targets.at(0)).url(source.key));
      } catch (const Error& error) {
        on_failure(segment, error);
      }
    }
  });
}

}  // namespace railyard
