// The one mechanism behind save, restore, cp and verify, for one worker or for thousands:
//
//   1. The Scheduler names a batch that has no receipt. Threads take its segments in order.
//   2. Whoever sends a batch's last segment makes the batch durable, and then leaves its receipt.
//      A lone worker may leave the parts of an unfinished file unsynced, as a rerun reads them
//      back.
//   3. Receipts are merged upwards. The first merge that sees all parts of a file finishes it.
//   4. Files that may have changed without a new fingerprint are read again. Then the root's
//      receipt is recorded, which covers the whole transfer.
//
// In a transfer that gives up unreadable or refused files, their errors travel in the receipts too.
//
// Any step may run twice, in this process or in another, with the same result.

#include "transfer/transfer.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/stages.hpp"
#include "data/admission.hpp"
#include "data/packs.hpp"
#include "data/segment_payload.hpp"
#include "io/parallel.hpp"
#include "railyard/text.hpp"
#include "store/file_refusal.hpp"
#include "store/garbled_read.hpp"
#include "store/memory_payload.hpp"
#include "transfer/audit.hpp"
#include "transfer/failure_policy.hpp"
#include "transfer/match.hpp"
#include "transfer/scheduler.hpp"
#include "transfer/uploads.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

using Node = ReceiptTree::Node;

constexpr Duration max_burst = 100ms;

struct Batch {
  std::size_t index = 0;
  std::unique_ptr<Writer> writer;
  std::vector<WrittenSegment> written_segments;
  std::vector<std::optional<PartialUpload>> parts;
  std::vector<std::optional<FileFailure>> failures;  ///< Of files that have no upload.
  bool reads_packs = false;
  std::size_t taken = 0;
  std::atomic<std::size_t> sent = 0;
};

class TransferRun {
 public:
  TransferRun(const Transfer& transfer, Context& context)
      : job_(transfer),
        context_(context),
        concurrency_(concurrency_of(job_)),
        receipts_(receipts_of(job_)),
        team_(job_.team != nullptr && job_.team->takes_claims ? job_.team : nullptr),
        scheduler_(receipts_, team_,
                   job_.resumed && team_ == nullptr ? audit_work(job_, context)
                                                    : std::map<Node, std::string>(),
                   context),
        admission_(job_.sources, job_.destination, context) {
    if (job_.destination == nullptr) return;
    uploads_ = std::make_unique<Uploads>(
        *job_.destination,
        job_.keeps_bookkeeping && (job_.plan.batch_count() > 1 || job_.team != nullptr)
            ? std::optional(job_.work_folder + std::string(uploads_folder))
            : std::nullopt,
        job_.transfer_id, job_.resumed || job_.team != nullptr);
  }

  std::string run() {
    {
      StopScope scope(context_);
      run_workers([&] { scope.stop(); });
    }
    if (team_ != nullptr) return "";
    Receipt root = read(scheduler_.receipt_of(receipts_.root()));
    if (job_.failures != nullptr) *job_.failures = std::move(root.failures);
    return root.summary;
  }

 private:
  [[nodiscard]] Receipt read(std::string_view receipt) const { return read_receipt(job_, receipt); }

  // The caller's clock gets all this time in the stage that has held the workers back.
  void run_workers(const std::function<void()>& interrupt) {
    const StageScope stage(Stage::other);
    StageTimes times;
    StageTimes* const wanted = StageClock::is_running() ? &times : nullptr;
    const Instant began = context_.runtime.now();
    const auto timed_step = [&] {
      const StageClock clock(wanted);
      return step();
    };
    repeat_in_parallel(std::min<std::size_t>(concurrency_, job_.plan.segment_count()), timed_step,
                       interrupt);
    if (wanted != nullptr) stage.turns_out(times.bottleneck(context_.runtime.now() - began));
  }

  // What a worker that is sending does when it neither reads a source nor waits for a request.
  [[nodiscard]] Stage sending_stage() const {
    return job_.destination != nullptr && job_.destination->traits().file_system
               ? Stage::destination
               : Stage::other;
  }

  void check() const {
    throw_if_stopped(context_.stop);
    if (job_.team != nullptr) job_.team->crew.check();
  }

  bool step() {
    std::unique_lock lock(mutex_);
    check();
    if (!current_) {
      const std::optional<Node> node = scheduler_.next(batches_in_window());
      if (!node) return false;
      if (node->level > 0) {
        lock.unlock();
        if (scheduler_.claim_merge(*node)) merge(*node);
        return true;
      }
      current_ = open_batch(node->index);
    }
    const std::shared_ptr<Batch> batch = current_;
    // A pack is read with one request, so one thread takes the whole batch.
    if (batch->reads_packs) {
      current_.reset();
      lock.unlock();
      const StageScope stage(sending_stage());
      send_unpacking(*batch);
      close(*batch);
      return true;
    }
    const std::size_t place = batch->taken++;
    if (batch->taken >= batch->written_segments.size()) current_.reset();
    Admission::Ticket ticket;
    if (!batch->written_segments.empty()) ticket = admit(batch->written_segments[place].segment);
    lock.unlock();

    const StageScope stage(sending_stage());
    if (!batch->written_segments.empty()) send(*batch, place);
    ticket.reset();
    if (++batch->sent >= batch->written_segments.size()) close(*batch);
    return true;
  }

  // How many batches a worker in a team must hold to fill the paths to its stores.
  [[nodiscard]] std::size_t batches_in_window() const {
    if (team_ == nullptr || job_.bytes_per_second > 0) return 0;
    std::size_t requests = job_.destination->request_window(true).value_or(0);
    for (Source* source : job_.sources)
      requests = std::max(requests, source->request_window(false).value_or(0));
    return requests * job_.plan.batch_count() / std::max<std::size_t>(job_.plan.segment_count(), 1);
  }

  Admission::Ticket admit(const Segment& segment) {
    if (job_.bytes_per_second > 0) {
      const Instant now = context_.runtime.now();
      allowed_at_ = std::max(allowed_at_, now - max_burst) +
                    from_seconds(static_cast<double>(segment.length) /
                                 static_cast<double>(job_.bytes_per_second));
      const StageScope stage(Stage::limit);
      if (allowed_at_ > now) context_.runtime.sleep(allowed_at_ - now, context_.stop);
    }
    const StageScope stage(Stage::queued);
    return admission_.admit(segment);
  }

  std::shared_ptr<Batch> open_batch(std::size_t index) {
    auto batch = std::make_shared<Batch>();
    batch->index = index;
    for (Segment& segment : job_.plan.batch(index))
      batch->written_segments.push_back({std::move(segment)});
    if (job_.destination == nullptr) return batch;
    batch->writer = job_.destination->writer(job_.transfer_id);
    batch->parts.resize(batch->written_segments.size());
    batch->failures.resize(batch->written_segments.size());
    batch->reads_packs =
        !job_.sink.wants_checksums() &&
        std::ranges::count_if(batch->written_segments, is_packed, &WrittenSegment::segment) > 1;
    return batch;
  }

  void send_unpacking(Batch& batch) {
    std::vector<const Segment*> packed;
    std::vector<std::size_t> places;
    std::vector<bool> sent(batch.written_segments.size());
    for (std::size_t place = 0; place < sent.size(); ++place) {
      const Segment& segment = batch.written_segments[place].segment;
      if (is_packed(segment) && !destination_matches(job_, batch.index, segment, context_)) {
        packed.push_back(&segment);
        places.push_back(place);
      } else {
        send(batch, place);
        sent[place] = true;
      }
    }
    read_packs(packed, job_.sources, context_, [&](std::size_t index, std::string_view bytes) {
      MemoryPayload payload(bytes);
      batch.writer->put(job_.sink.file_spec_for(*packed[index]), payload);
      std::ignore = batch.written_segments[places[index]].hash.add(
          0, bytes, packed[index]->sources.front().hashes);
      context_.counters.moved_bytes += bytes.size();
      sent[places[index]] = true;
    });
    for (const std::size_t place : places) {
      if (!sent[place]) send(batch, place);
    }
  }

  void write_objects(Batch& batch, const std::vector<WrittenSegment*>& written_segments) {
    if (!written_segments.empty())
      job_.sink.write_objects(*batch.writer, written_segments, job_.sources, context_);
    for (const WrittenSegment* written : written_segments) {
      context_.counters.moved_bytes += written->segment.length - written->shared_bytes;
      context_.counters.skipped_bytes += written->shared_bytes;
    }
  }

  void send(Batch& batch, std::size_t place) {
    WrittenSegment& written = batch.written_segments[place];
    const Segment& segment = written.segment;
    if (!batch.writer) {
      job_.sink.consume(segment, job_.sources, context_);
      context_.counters.moved_bytes += segment.length;
      return;
    }
    if (segment.is_hard_link) return;
    const Sink::WriteMode write_mode = job_.sink.write_mode_of(segment);
    if (write_mode == Sink::WriteMode::alone) write_objects(batch, {&written});
    if (const auto& crcs = written.source_crcs)
      batch.parts[place] = {.first = segment, .parts = {""}, .checksums = crcs->values()};
    if (write_mode != Sink::WriteMode::plain) return;
    SegmentPayload payload(segment, job_.sources, job_.sink.wants_checksums(), &written.hash);
    std::optional<FileFailure> failure = policy_.known_failure_of(segment);
    try {
      if (!failure) return send_plain(batch, place, payload);
    } catch (const Error& error) {
      failure = payload.has_source_failed() || error.kind() == ErrorKind::source_changed
                    ? policy_.source_failure(segment, error)
                    : policy_.destination_failure(segment, error);
    }
    // The parts of a file that matches are in no receipt.
    if (std::exchange(written.skipped, true) || segment.parts == 1) {
      batch.failures[place] = std::move(failure);
      return;
    }
    batch.parts[place] = {.first = segment, .parts = {""}, .failure = failure};
    policy_.give_up_file(segment, *failure);
  }

  void send_plain(Batch& batch, std::size_t place, SegmentPayload& payload) {
    WrittenSegment& written = batch.written_segments[place];
    const Segment& segment = written.segment;
    const FileSpec file = file_with_metadata(job_, segment, payload);
    const auto is_there = [&] { return destination_matches(job_, batch.index, segment, context_); };
    const auto upload =
        segment.parts > 1 ? uploads_->join(segment.ordinal, file, is_there) : std::nullopt;
    written.key = file.key;
    written.skipped = segment.parts > 1 ? !upload : is_there();
    if (!written.skipped) return write(batch, place, file, upload, payload);
    if (segment.part == 0 && job_.sink.key_of_match(segment) == file.key)
      batch.writer->sync_existing(file);
    policy_.note_stored_file();
    context_.counters.skipped_bytes += segment.length;
  }

  void write(Batch& batch, std::size_t place, const FileSpec& file,
             const std::optional<std::string>& upload, SegmentPayload& payload) {
    WrittenSegment& written = batch.written_segments[place];
    const Segment& segment = written.segment;
    if (upload && is_plain_object(segment)) payload.take_source_crcs();
    // Throws if the upload had to be begun without the source's metadata.
    if (upload && file.metadata && segment.part == 0 && !job_.destination->traits().file_system)
      payload.metadata();
    if (upload) {
      batch.parts[place] = send_part(*batch.writer, file, *upload, segment, payload);
    } else if (is_plain_object(segment) && segment.length > 0) {
      // The source checks the object only if one read covers it, and a writer that is short of
      // memory would read it in pieces.
      const Buffer whole = context_.buffers.acquire(segment.length, context_.stop);
      payload.read(0, whole.span());
      MemoryPayload checked(whole.view());
      batch.writer->put(file, checked);
    } else {
      batch.writer->put(file, payload);
    }
    policy_.note_stored_file();
    written.hole = payload.is_hole();
    // A part of an upload that was already finished has not been read, but its hash is needed.
    if (!written.hole && !written.hash.covers(segment.length)) payload.read_through(context_);
    if (!written.hole && job_.sink.wants_checksums()) {
      written.checksums = payload.checksums(context_);
      written.hashes = written.hash.block_hashes();
    }
    if (upload) batch.parts[place].value().checksums = payload.source_crcs();
    context_.counters.moved_bytes += segment.length;
  }

  PartialUpload send_part(Writer& writer, const FileSpec& file, const std::string& upload,
                          const Segment& segment, Payload& payload) {
    PartialUpload part{.first = segment, .upload = upload, .parts = {""}};
    if (!is_plain_object(segment)) part.first.sources.clear();
    try {
      part.parts = {writer.put_part(file, upload,
                                    {segment.part, segment.offset, job_.team == nullptr}, payload)};
    } catch (const TransferStateLost&) {
      part.finished =
          job_.destination->transfer_calls().upload_completed(file, upload, job_.transfer_id);
      if (!part.finished) throw;
    }
    return part;
  }

  void close(Batch& batch) {
    if (!batch.writer) return record({0, batch.index}, {});
    std::vector<WrittenSegment*> packed;
    for (WrittenSegment& written : batch.written_segments) {
      if (job_.sink.write_mode_of(written.segment) == Sink::WriteMode::packed)
        packed.push_back(&written);
    }
    write_objects(batch, packed);
    check();
    flush_past_refusals(*batch.writer, [&](const RenameRefused& error) {
      const auto refused =
          std::ranges::find(batch.written_segments, error.key, &WrittenSegment::key);
      if (refused == batch.written_segments.end()) throw;
      batch.failures[refused - batch.written_segments.begin()] =
          policy_.destination_failure(refused->segment, error);
      refused->skipped = true;
    });
    batch.writer.reset();
    Receipt receipt{.summary = job_.sink.summarize(batch.written_segments)};
    for (std::size_t place = 0; place < batch.written_segments.size(); ++place) {
      const WrittenSegment& written = batch.written_segments[place];
      receipt.bytes += written.segment.length;
      if (const auto& failure = batch.failures[place]) receipt.failures.add(*failure);
      if (written.segment.length == 0 || written.skipped) continue;
      receipt.sent.push_back(
          {batch.index, place, written.hash.value(), written.hash.may_change_unseen});
    }
    for (auto& part : batch.parts) {
      if (part) receipt.add(std::move(*part));
    }
    record({0, batch.index}, std::move(receipt));
  }

  void merge(Node node) {
    const std::vector<Node> children = receipts_.children_of(node);
    std::vector<Receipt> receipts(children.size());
    parallel_for(children.size(), team_ != nullptr ? concurrency_ : 1, [&](std::size_t index) {
      receipts[index] = read(scheduler_.receipt_of(children[index]));
    });
    Receipt merged;
    std::vector<std::string> summaries;
    for (Receipt& receipt : receipts) {
      merged.bytes += receipt.bytes;
      merged.failures.add(receipt.failures);
      for (PartialUpload& file : receipt.partial_uploads) merged.add(std::move(file));
      std::ranges::copy_if(receipt.sent, std::back_inserter(merged.sent),
                           &SentBytes::may_change_unseen);
      summaries.push_back(std::move(receipt.summary));
    }
    merged.summary = job_.sink.combine(summaries);
    check();
    record(node, std::move(merged));
  }

  void read_source_again(Receipt& root) {
    std::mutex root_mutex;
    std::set<std::string> listed;
    for (const FileFailure& failure : root.failures.listed) listed.insert(failure.location);
    read_again(job_, root.sent, context_, [&](const Segment& segment, const Error& error) {
      FileFailure failure = policy_.source_failure(segment, error);
      const std::lock_guard lock(root_mutex);
      const auto unfinished =
          std::ranges::find(root.partial_uploads, segment.ordinal,
                            [](const PartialUpload& file) { return file.first.ordinal; });
      if (unfinished != root.partial_uploads.end()) {
        unfinished->failure = std::move(failure);
      } else if (listed.insert(failure.location).second) {
        root.failures.add(std::move(failure));
      }
    });
  }

  void record(Node node, Receipt receipt) {
    if (node == receipts_.root()) read_source_again(receipt);
    const auto whole = std::ranges::stable_partition(
        receipt.partial_uploads,
        [](const PartialUpload& file) { return file.parts.size() < file.first.parts; });
    parallel_for(whole.size(), concurrency_,
                 [&](std::size_t index) { finish(whole.begin()[index]); });
    for (const PartialUpload& file : whole) {
      if (file.failure) receipt.failures.add(*file.failure);
    }
    receipt.partial_uploads.erase(whole.begin(), whole.end());
    // A file is incomplete at the root if only some of its parts were skipped as matching.
    if (node == receipts_.root() && !receipt.partial_uploads.empty())
      start_over(receipt.partial_uploads[0]);
    scheduler_.record(node, encode(receipt));
  }

  // The upload of a file that is given up stays open, since other workers may still send to it.
  void finish(PartialUpload& file) {
    const Segment& first = file.first;
    if (file.finished || file.failure) return;
    const bool has_upload = job_.sink.write_mode_of(first) == Sink::WriteMode::plain;
    if (has_upload && file.upload.empty()) start_over(file);
    if (is_plain_object(first)) {
      const Extent& source = first.sources.at(0);
      try {
        job_.sources.at(source.targets.at(0))
            ->confirm_read(source.key, source.object, first.length, file.checksums);
      } catch (const GarbledRead&) {
        start_over(file);
      } catch (const Error& error) {
        file.failure = policy_.source_failure(first, error);
        return;
      }
    }
    if (!has_upload) return;
    try {
      job_.destination->transfer_calls().finish_upload(job_.sink.file_spec_for(first), file.upload,
                                                       file.parts, job_.transfer_id);
      uploads_->forget(first.ordinal);
    } catch (const Error& error) {
      file.failure = policy_.destination_failure(first, error);
    }
  }

  [[noreturn]] void start_over(const PartialUpload& file) const {
    throw TransferStateLost(job_.destination->url(job_.sink.file_spec_for(file.first).key));
  }

  [[nodiscard]] bool is_plain_object(const Segment& segment) const {
    return railyard::is_plain_object(segment, job_.sources);
  }

  const Transfer& job_;
  Context& context_;
  std::size_t concurrency_;
  ReceiptTree receipts_;
  const Team* team_;  ///< Null unless the work is divided by claims.
  Scheduler scheduler_;
  std::unique_ptr<Uploads> uploads_;
  Admission admission_;
  std::mutex mutex_;
  std::shared_ptr<Batch> current_;
  FailurePolicy policy_{job_};
  Instant allowed_at_ = context_.runtime.now();
};

}  // namespace

std::string run_transfer(const Transfer& transfer, Context& context) {
  ProgressCounters& counters = context.counters;
  const std::uint64_t moved_before = counters.moved_bytes;
  const std::uint64_t skipped_before = counters.skipped_bytes;
  const Instant began = context.runtime.now();
  if (context.log.tells(LogLevel::phases)) {
    context.log.tell(
        LogLevel::phases,
        fmt::format("planned {} in {} segment{}", format_size(transfer.plan.bytes()),
                    transfer.plan.segment_count(), transfer.plan.segment_count() == 1 ? "" : "s"));
  }
  try {
    std::string summary = TransferRun(transfer, context).run();
    if (context.log.tells(LogLevel::phases)) {
      context.log.tell(LogLevel::phases,
                       fmt::format("moved {}, and skipped {}",
                                   format_rate(counters.moved_bytes - moved_before,
                                               context.runtime.now() - began),
                                   format_size(counters.skipped_bytes - skipped_before)));
    }
    return summary;
  } catch (const TransferStateLost&) {
    if (transfer.team == nullptr)
      std::tie(counters.moved_bytes, counters.skipped_bytes) =
          std::pair(moved_before, skipped_before);
    throw;
  }
}

FileSpec spec_of(const Entry& entry, std::string key) {
  FileSpec file{std::move(key), entry.type, entry.size};
  if (entry.attributes != Attributes{}) file.attributes = entry.attributes;
  file.link_target = entry.link_target;
  return file;
}

}  // namespace railyard
