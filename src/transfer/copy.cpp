#include "transfer/copy.hpp"

#include <ranges>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "io/parallel.hpp"
#include "store/file_system_calls.hpp"
#include "transfer/match.hpp"
#include "transfer/path_conflicts.hpp"
#include "transfer/shared_plan.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

struct JobDescriptor {
  Plan::Head plan;
  DestinationState destination_state;
  std::string label;
  Entry last_file;

  static void fields(auto& self, auto& codec) {
    codec(self.plan, self.destination_state, self.label, self.last_file);
  }
};

// Returns an entry with an empty path if the plan has no file.
Entry last_file_of(const Plan& plan) {
  for (std::size_t batch = plan.batch_count(); batch-- > 0;) {
    const std::vector<Segment> segments = plan.batch(batch);
    for (const Segment& segment : segments | std::views::reverse) {
      if (segment.entry.type == FileType::file) return segment.entry;
    }
  }
  return {};
}

}  // namespace

void copy_plainly(const Plan& plan, const Sources& sources, std::string_view origin,
                  Store& destination, Context& context, const OnSent& on_sent) {
  PlainCopy copy(plan, sources, origin, destination, context);
  copy.on_sent = on_sent;
  copy.run_alone();
  copy.set_root_attributes();
}

Failures preview_plain_copy(const Plan& plan, const Sources& sources, Store& destination,
                            bool has_files, Context& context,
                            const std::function<void(const Entry&)>& visit) {
  PlainCopy copy(plan, sources, "", destination, context);
  copy.destination_state.has_files = has_files;
  std::vector<std::string>& blocked = copy.destination_state.blocked_folders;
  if (has_files && !destination.traits().file_system)
    blocked = folders_blocked_by_objects(plan, destination);
  const Transfer transfer = copy.transfer();
  Failures failures;
  for (std::size_t batch = 0; batch < plan.batch_count(); ++batch) {
    std::vector<Segment> files = plan.batch(batch);
    std::erase_if(files, [](const Segment& segment) { return segment.part > 0; });
    for (const Segment& segment : files) {
      if (segment.entry.type == FileType::folder && !copy.obstacle_for(segment) &&
          is_blocked(destination, segment.entry))
        blocked.push_back(segment.entry.path);
    }
    std::vector<std::optional<FileFailure>> obstacles(files.size());
    std::vector<char> is_copied(files.size());
    parallel_for(files.size(), concurrency_of(transfer), [&](std::size_t index) {
      throw_if_stopped(context.stop);
      const Entry& entry = files[index].entry;
      obstacles[index] = copy.obstacle_for(files[index]);
      if (obstacles[index] || entry.type == FileType::folder) return;
      const bool matches =
          entry.type == FileType::link
              ? destination.transfer_calls().is_written(spec_of(entry, entry.path), "")
              : destination_matches(transfer, batch, files[index], context, true);
      if (!matches && is_blocked(destination, entry)) {
        obstacles[index] = blocked_path(destination, entry.path);
        return;
      }
      is_copied[index] = matches ? 0 : 1;
      (matches ? context.counters.skipped_bytes : context.counters.moved_bytes) += entry.size;
    });
    for (std::size_t index = 0; index < files.size(); ++index) {
      if (const auto& obstacle = obstacles[index]) failures.add(*obstacle);
      if (is_copied[index] != 0) visit(files[index].entry);
    }
  }
  return failures;
}

void replace_plainly(const Plan& plan, const Sources& sources, std::string_view origin,
                     const ReplacementRequest& request, Store& destination, Context& context) {
  std::unique_ptr<FileLock> lock;
  if (FileSystemCalls* const calls = destination.file_system_calls()) {
    const std::string job = fmt::format("{} {}", plan.digest(), encode(request.stale_files));
    lock = calls->lock(lock_of_copy(origin), job);
    if (!lock) {
      context.counters.skipped_bytes = plan.bytes();
      return;
    }
  }
  PlainCopy copy(plan, sources, origin, destination, context, request);
  copy.run_alone();
  if (lock) lock->release_as_done();
  copy.set_root_attributes();
}

void abandon_plain_copy(std::string_view origin, Store& destination,
                        const std::vector<std::string>& folders) {
  discard_work(destination, home_of_copy(origin));
  for (const std::string& folder : folders)
    destination.transfer_calls().remove_temp_files(folder, short_digest(origin));
}

SharedCopy::SharedCopy(Store& destination, Context& context, OnSent on_sent)
    : destination_(destination), context_(context), on_sent_(std::move(on_sent)) {}

SharedCopy::~SharedCopy() = default;

void SharedCopy::share(const Team& team, const Sources& sources, std::string_view origin,
                       const Planning& planning, bool afresh,
                       const std::optional<ReplacementRequest>& replacement) {
  const std::string marker =
      fmt::format("{}.unfinished-{}", home_of_copy(origin), short_digest(team.crew.folder()));
  const auto write_marker = [&] {
    team.crew.check();
    if (!replacement) put_durably(destination_, {{marker, ""}}, short_digest(origin));
  };
  const std::string encoded = team.crew.once(team.task("brief"), [&] {
    Plan plan(any_remote(sources) || any_remote({&destination_}), context_.counters);
    const std::string label = planning(plan);
    team.crew.check();
    PlainCopy copy(plan, sources, origin, destination_, context_, replacement);
    copy.on_sent = on_sent_;
    copy.prepare_destination(afresh);
    run_together(destination_, {[&] { prepare_work(copy.transfer(), context_); },
                                [&] { publish_plan(plan, team.crew); }, write_marker});
    return encode(JobDescriptor{plan.head(), copy.destination_state, label, last_file_of(plan)});
  });
  const auto descriptor = decode<JobDescriptor>(encoded, destination_.url(""));
  label_ = descriptor.label;
  plan_ = published_plan(descriptor.plan, team.crew);
  copy_ = std::make_unique<PlainCopy>(*plan_, sources, origin, destination_, context_, replacement);
  copy_->destination_state = descriptor.destination_state;
  copy_->last_file = descriptor.last_file;
  copy_->on_sent = on_sent_;
  if (!replacement) marker_ = marker;
  copy_->send(&team);
  delivered_ = true;
}

std::string SharedCopy::finish() {
  copy_->finish(true);
  return label_;
}

void SharedCopy::clean_up(bool first) {
  if (marker_) destination_.remove({*marker_});
  if (copy_) first ? copy_->remove_bookkeeping() : copy_->discard(false);
}

void SharedCopy::after_clean_up() {
  if (copy_) copy_->set_root_attributes();
}

void SharedCopy::give_up(const Error& error) {
  if (copy_) copy_->give_up(error);
}

std::optional<std::string> SharedCopy::recover_result() {
  if (!copy_) return std::nullopt;
  if (marker_ && destination_.get(*marker_)) {
    fail(ErrorKind::outcome_unknown,
         "the crew's records have gone from {}, and the copy has not succeeded; run the same "
         "command again",
         destination_.url(""));
  }
  copy_->require_signs_of_success(delivered_);
  return label_;
}

}  // namespace railyard
