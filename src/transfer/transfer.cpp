// The one mechanism behind save, restore and cp:
//
//   1. If resuming, find the receipts, and check that what they vouch for is still there.
//   2. Threads take segments in the plan's order, from batches that have no receipt.
//   3. Whoever sends a batch's last segment makes the batch durable, and then leaves its receipt.
//   4. Receipts are merged upwards. The first merge that sees all parts of a file finishes it.
//   5. The root receipt is the whole transfer.
//
// Any step may run twice, in this process or in another, with the same result.

#include "transfer/transfer.hpp"

#include <algorithm>
#include <atomic>
#include <set>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "transfer/match.hpp"
#include "transfer/receipts.hpp"
#include "transfer/segment_payload.hpp"
#include "transfer/uploads.hpp"

namespace railyard {
namespace {

constexpr std::string_view receipts_folder = "receipts/";
constexpr std::string_view uploads_folder = "uploads/";

/// Consecutive parts of a file that is not finished yet.
struct OpenFile {
  Segment first;
  std::string upload;  ///< Empty if parts went to several, as when another process finished it.
  std::vector<std::string> parts;
  std::vector<std::uint32_t> checksums;  ///< Of each part, where the source can confirm them.

  static void fields(auto& self, auto& codec) {
    codec(self.first, self.upload, self.parts, self.checksums);
  }
};

struct Receipt {
  std::vector<OpenFile> open_files;
  std::string summary;

  void add(OpenFile file) {
    if (open_files.empty() || open_files.back().first.ordinal != file.first.ordinal) {
      open_files.push_back(std::move(file));
      return;
    }
    OpenFile& earlier = open_files.back();
    if (earlier.upload != file.upload) earlier.upload.clear();
    std::ranges::move(file.parts, std::back_inserter(earlier.parts));
    std::ranges::copy(file.checksums, std::back_inserter(earlier.checksums));
  }

  static void fields(auto& self, auto& codec) { codec(self.open_files, self.summary); }
};

struct Batch {
  std::size_t index = 0;
  std::unique_ptr<Writer> writer;
  std::vector<Arrival> arrivals;
  std::vector<std::optional<OpenFile>> parts;
  std::size_t taken = 0;
  std::atomic<std::size_t> sent = 0;
};

class Run {
 public:
  Run(const Transfer& transfer, Context& context)
      : job_(transfer),
        context_(context),
        width_(std::max(width_for(job_.sources), job_.destination.traits().width)),
        receipts_(job_.destination, job_.work_folder + std::string(receipts_folder),
                  job_.plan.batch_count(),
                  [this](const auto& children) { return merge(children); }),
        uploads_(job_.destination,
                 job_.plan.batch_count() > 1
                     ? std::optional(job_.work_folder + std::string(uploads_folder))
                     : std::nullopt,
                 job_.mark, job_.resumed) {}

  std::string run() {
    if (job_.resumed) {
      audit(receipts_.survey(width_));
      receipts_.catch_up();
    }
    {
      StopScope scope(context_);
      repeat_in_parallel(
          std::min<std::size_t>(width_, job_.plan.segment_count()), [&] { return send_next(); },
          [&] { scope.stop(); });
    }
    Receipt total = read(receipts_.total().value());
    for (const OpenFile& file : total.open_files) require_written(file.first);
    return std::move(total.summary);
  }

 private:
  [[nodiscard]] Receipt read(std::string_view receipt) const {
    return decode<Receipt>(receipt, job_.destination.locate(job_.work_folder));
  }

  // Between two runs, someone may well have cleared out the half-filled folder.
  void audit(const std::vector<std::string>& found) {
    std::set<std::uint64_t> unfinished;
    for (const std::string& receipt : found) {
      for (const OpenFile& file : read(receipt).open_files) unfinished.insert(file.first.ordinal);
    }
    std::vector<std::pair<std::size_t, Segment>> finished;
    for (std::size_t batch = 0; batch < job_.plan.batch_count(); ++batch) {
      if (receipts_.was_done(batch)) {
        for (Segment& segment : job_.plan.batch(batch)) {
          context_.tally.skipped_bytes += segment.length;
          if (segment.part > 0 || unfinished.contains(segment.ordinal)) continue;
          finished.emplace_back(batch, std::move(segment));
        }
      }
      if (finished.size() < 32 * width_ && batch + 1 < job_.plan.batch_count()) continue;
      parallel_for(finished.size(), width_, [&](std::size_t index) {
        const auto& [its_batch, segment] = finished[index];
        const FileSpec file = job_.ledger.place(segment);
        if (!job_.destination.is_written(file, job_.mark) && !matches(its_batch, segment, file)) {
          throw StartOver(job_.destination.locate(file.key));
        }
      });
      finished.clear();
    }
  }

  bool send_next() {
    throw_if_stopped(context_.stop);
    std::unique_lock lock(mutex_);
    if (!current_ || current_->taken == current_->arrivals.size()) current_ = open_next_batch();
    const std::shared_ptr<Batch> batch = current_;
    if (!batch) return false;
    if (batch->arrivals.empty()) {
      close(*batch);
      return true;
    }
    const std::size_t place = batch->taken++;
    lock.unlock();

    send(*batch, place);
    if (++batch->sent == batch->arrivals.size()) close(*batch);
    return true;
  }

  std::shared_ptr<Batch> open_next_batch() {
    while (next_batch_ < job_.plan.batch_count() && receipts_.was_done(next_batch_)) ++next_batch_;
    if (next_batch_ == job_.plan.batch_count()) return nullptr;
    auto batch = std::make_shared<Batch>();
    batch->index = next_batch_++;
    batch->writer = job_.destination.writer(job_.mark);
    for (Segment& segment : job_.plan.batch(batch->index)) {
      batch->arrivals.push_back({std::move(segment)});
    }
    batch->parts.resize(batch->arrivals.size());
    return batch;
  }

  void send(Batch& batch, std::size_t place) {
    Arrival& arrival = batch.arrivals[place];
    const Segment& segment = arrival.segment;
    const FileSpec file = job_.ledger.place(segment);
    const auto is_there = [&] { return matches(batch.index, segment, file); };
    const auto upload =
        segment.parts > 1 ? uploads_.join(segment.ordinal, file, is_there) : std::nullopt;
    arrival.key = file.key;
    if (segment.parts > 1 ? !upload : is_there()) {
      if (segment.part == 0) batch.writer->keep(file);
      context_.tally.skipped_bytes += segment.length;
      return;
    }

    const bool confirmable = upload && is_plain_object(segment);
    SegmentPayload payload(segment, job_.sources, job_.ledger.wants_checksums() || confirmable);
    if (upload) {
      batch.parts[place] = send_part(*batch.writer, file, *upload, segment, payload);
    } else {
      batch.writer->put(file, payload);
    }
    arrival.hole = payload.is_hole();
    if (!arrival.hole) arrival.checksums = payload.checksums(context_);
    if (confirmable) {
      batch.parts[place].value().checksums = {join_blocks(arrival.checksums, segment.length)};
    }
    context_.tally.moved_bytes += segment.length;
  }

  OpenFile send_part(Writer& writer, const FileSpec& file, const std::string& upload,
                     const Segment& segment, Payload& payload) {
    OpenFile part{segment};
    if (!is_plain_object(segment)) part.first.sources.clear();
    try {
      part.parts = {writer.put_part(file, upload, {segment.part, segment.offset}, payload)};
      part.upload = upload;
    } catch (const StartOver&) {
      require_written(segment);
      part.parts = {""};
    }
    return part;
  }

  void close(Batch& batch) {
    batch.writer->flush();
    batch.writer.reset();
    Receipt receipt{.summary = job_.ledger.summarize(batch.arrivals)};
    for (auto& part : batch.parts) {
      if (part) receipt.add(std::move(*part));
    }
    receipts_.record(batch.index, finish_files(std::move(receipt)));
  }

  std::string merge(const std::vector<std::string>& children) {
    Receipt merged;
    std::vector<std::string> summaries;
    for (const std::string& child : children) {
      Receipt receipt = read(child);
      for (OpenFile& file : receipt.open_files) merged.add(std::move(file));
      summaries.push_back(std::move(receipt.summary));
    }
    merged.summary = job_.ledger.combine(summaries);
    return finish_files(std::move(merged));
  }

  std::string finish_files(Receipt receipt) {
    const auto whole = std::ranges::stable_partition(receipt.open_files, [](const OpenFile& file) {
      return file.parts.size() < file.first.parts;
    });
    parallel_for(whole.size(), width_, [&](std::size_t index) { finish(whole.begin()[index]); });
    receipt.open_files.erase(whole.begin(), whole.end());
    return encode(receipt);
  }

  void finish(const OpenFile& file) {
    const Segment& first = file.first;
    if (file.upload.empty()) return require_written(first);
    if (!file.checksums.empty()) {
      const Extent& source = first.sources.at(0);
      job_.sources.at(source.targets.at(0))
          ->confirm_read(source.key, source.object, first.length, file.checksums);
    }
    job_.destination.finish_upload(job_.ledger.place(first), file.upload, file.parts, job_.mark);
    uploads_.forget(first.ordinal);
  }

  void require_written(const Segment& segment) {
    const FileSpec file = job_.ledger.place(segment);
    if (!job_.destination.is_written(file, job_.mark)) {
      throw StartOver(job_.destination.locate(file.key));
    }
  }

  [[nodiscard]] bool is_plain_object(const Segment& segment) const {
    return segment.sources.size() == 1 && !segment.sources[0].is_checked() &&
           any_remote({job_.sources.at(segment.sources[0].targets.at(0))});
  }

  bool matches(std::size_t batch, const Segment& segment, const FileSpec& file) {
    return job_.skips_matches && file.type == FileType::file &&
           destination_matches(job_.plan.whole_file(batch, segment), job_.sources, job_.destination,
                               file.key, context_);
  }

  const Transfer& job_;
  Context& context_;
  std::size_t width_;
  ReceiptTree receipts_;
  Uploads uploads_;
  std::mutex mutex_;
  std::shared_ptr<Batch> current_;
  std::size_t next_batch_ = 0;
};

}  // namespace

std::string run_transfer(const Transfer& transfer, Context& context) {
  context.tally.moved_bytes = context.tally.skipped_bytes = 0;
  return Run(transfer, context).run();
}

void discard_work(Store& destination, const std::string& work_folder) {
  Uploads::abort_all(destination, work_folder + std::string(uploads_folder));
  remove_tree(destination, work_folder);
}

bool can_resume_after(const Error& error) {
  return error.kind() != ErrorKind::source_changed && error.kind() != ErrorKind::damaged &&
         error.kind() != ErrorKind::conflict;
}

FileSpec spec_of(const Entry& entry, std::string key) {
  FileSpec file{std::move(key), entry.type, entry.size};
  if (entry.attributes != Attributes{}) file.attributes = entry.attributes;
  file.link_target = entry.link_target;
  return file;
}

}  // namespace railyard
