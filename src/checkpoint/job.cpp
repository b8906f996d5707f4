#include "checkpoint/job.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/mount_table.hpp"
#include "checkpoint/bypass.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/attributes.hpp"
#include "container/ops/links.hpp"
#include "container/ops/replaced.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::size_t max_dataset_name_bytes = 1023;

Level set_up_level(Collectives& peers, const CacheLevel& options, const std::string& container,
                   const std::string& node, const Context& context) {
  std::optional<Cache> cache;
  RankLocation own{node, "", options.failure_group};
  peers.run_all([&] { own.cache = cache.emplace(options.cache, container).prepare(context); });
  const std::vector<RankLocation> all = peers.gather(own);
  RedundancyLayout redundancy_layout;
  const auto role = peers.scatter<RankRole>(
      [&] { return (redundancy_layout = make_redundancy_layout(all, options)).roles; });
  const auto parts =
      peers.broadcast<std::vector<std::uint32_t>>([&] { return redundancy_layout.part_of_rank; });
  // Ranks may name their caches differently, but must agree on which levels share a cache.
  const auto store_id = peers.broadcast<std::string>([&] { return own.cache; });
  if (!redundancy_layout.warning.empty() && !options.bypass)
    context.notify(redundancy_layout.warning);
  return {options, cache.value(), role, parts, store_id};
}

struct Ids {
  std::string name;
  Purpose purpose = Purpose::checkpoint;
  std::string id;
  std::string attempt;
  Properties attributes;

  static void fields(auto& self, auto& codec) {
    codec(self.name, self.purpose, self.id, self.attempt, self.attributes);
  }
};

}  // namespace

Job::Job(Collectives peers, CheckpointOptions options, ContainerConfig container_config,
         const std::string& node)
    : polling_peers_(std::move(peers)),
      duplicate_peers_(polling_peers_.duplicate()),
      peers_(duplicate_peers_ ? *duplicate_peers_ : polling_peers_),
      options_(std::move(options)),
      container_config_(std::move(container_config)),
      handle_(container_config_),
      log_(handle_.context(), peers_.is_leader(), options_.container),
      space_(handle_.context()),
      cache_manager_(peers_, levels_, options_, handle_, space_),
      job_context_{peers_, options_, levels_, handle_, space_, cache_manager_} {
  Context& context = handle_.context();
  for (const CacheLevel& level : options_.levels)
    levels_.push_back(set_up_level(peers_, level, options_.container, node, context));
  if (peers_.is_leader())
    policy_.emplace(options_, container_config_, log_client_.emplace(container_config_),
                    context.runtime);
  run_ = peers_.broadcast<std::string>([&] { return context.runtime.random_id(); });
  if (!container_config_.container.bucket)
    mount_point_ =
        peers_.broadcast<std::string>([&] { return mount_point_of(options_.container); });
  protector_.emplace(job_context_, duplicate_peers_.has_value(),
                     !peers_.all(!container_config_.config.protect_first));
  counts_ = restart_.emplace(job_context_, log_client()).counts();
  const bool bypasses = std::ranges::any_of(options_.levels, &CacheLevel::bypass);
  if (log_client_ && bypasses && counts_.sequence_is_durable) {
    const std::string reason = options_.incremental
                                   ? "the job's versions are incremental"
                                   : log_client_->ask(why_cannot_bypass).value_or("");
    if (!reason.empty()) {
      context.notify(
          fmt::format("the cache cannot be bypassed, as {}; each dataset goes through {}", reason,
                      options_.levels.front().cache));
    }
  }
}

void Job::begin_call(std::string_view call, const Protector::Excuse& excuse) {
  if (is_in_phase()) {
    fail(ErrorKind::invalid, "cannot {} during {}; complete that first", call,
         output_ ? "an output" : "a restart");
  }
  const auto dataset = protector_->await(excuse);
  if (!dataset) return;
  counts_.sequence = dataset->sequence;
  counts_.sequence_is_durable = dataset->sequence_is_durable;
  counts_.container_id = dataset->container_id;
  counts_.checkpoint = std::max(counts_.checkpoint, dataset->tag.checkpoint_number);
  if (dataset->is_checkpoint()) last_name_ = dataset->name();
}

std::uint32_t Job::level_for(const DatasetTag& tag, bool is_output) const {
  const auto fitness = [&](const Level& level) {
    const std::uint32_t interval = level.options.interval;
    const bool divides = std::max(tag.checkpoint_number, 1UL) % interval == 0;
    return std::pair(is_output && level.options.for_output, divides ? interval : 0);
  };
  return static_cast<std::uint32_t>(std::ranges::max_element(levels_, {}, fitness) -
                                    levels_.begin());
}

std::string Job::start_output(std::string_view name, Purpose purpose,
                              std::string_view unnamed_stem) {
  return start_dataset(name, purpose, unnamed_stem, nullptr);
}

std::string Job::start_dataset(std::string_view name, Purpose purpose,
                               std::string_view unnamed_stem,
                               const AttributeMap* attributes_of_save) {
  if (!is_in_phase()) {
    has_failed_to_start_ = true;
    output_began_ = handle_.context().runtime.now();
    log_.begin_stall();
  }
  begin_call("start an output");
  restart_->require_no_failure();
  if (attributes_of_save != nullptr) cache_manager_.report_lasting_failures();
  const std::string own =
      name.empty() ? fmt::format("{}{}", unnamed_stem, counts_.dataset + 1) : std::string(name);
  log_.end_unexpected_stall(own, "the protection of the checkpoint before");
  const auto ids = peers_.broadcast<Ids>([&] {
    if (own.size() > max_dataset_name_bytes) {
      fail(ErrorKind::invalid, "a dataset's name has {} bytes; use at most {}", own.size(),
           max_dataset_name_bytes);
    }
    Runtime& runtime = handle_.context().runtime;
    Ids fresh{own, purpose, runtime.random_id(), runtime.random_id()};
    if (attributes_of_save != nullptr)
      fresh.attributes = {attributes_of_save->begin(), attributes_of_save->end()};
    if (!options_.current.empty())
      fresh.attributes[current_attribute] = escape_name(options_.current);
    check_version_attributes(fresh.attributes);
    return fresh;
  });
  peers_.run_all([&] {
    if (own == ids.name && purpose == ids.purpose) return;
    fail(ErrorKind::invalid,
         "it starts the dataset '{}', but rank 0 '{}'; give all ranks the same name and purpose",
         own, ids.name);
  });

  Dataset dataset{.id = ids.id,
                  .run = run_,
                  .sequence = counts_.sequence + 1,
                  .sequence_is_durable = counts_.sequence_is_durable,
                  .attributes = ids.attributes,
                  .is_incremental = options_.incremental,
                  .container_id = counts_.container_id,
                  .mount_point = mount_point_};
  const std::uint64_t number = purpose != Purpose::output ? counts_.checkpoint + 1 : 0;
  dataset.tag = {escape_name(own), counts_.dataset + 1, number, peers_.size()};
  dataset.is_output = purpose != Purpose::checkpoint;
  dataset.level = level_for(dataset.tag, dataset.is_output);
  const Level& level = levels_[dataset.level];
  dataset.flush_required = dataset.is_output || level.options.bypass ||
                           (options_.flush_every > 0 && number % options_.flush_every == 0);
  level.assign_attempt(dataset, ids.attempt);

  log_.end_stall(own, "the other ranks");
  restart_->begin_dataset(dataset);
  cache_manager_.require_unchanged();
  cache_manager_.make_room(dataset, policy_ ? &*policy_ : nullptr);
  log_.end_stall(own, "room in the cache");
  const auto outcome = attributes_of_save != nullptr
                           ? std::make_shared<Outcome>(own, dataset.id, container_config_)
                           : nullptr;
  output_ = std::make_shared<Output>(job_context_, log_client(), std::move(dataset), outcome);
  // Files that the application writes itself need the room of those that were kept for reuse.
  if (!outcome) output_->map(mapped_files_, {});
  has_failed_to_start_ = false;
  ++counts_.dataset;
  return own;
}

bool Job::complete_output(bool valid) {
  has_failed_to_start_ = false;
  if (!output_) fail(ErrorKind::invalid, "there is no output to complete; start one first");
  if (!peers_.all(valid)) {
    std::exchange(output_, nullptr)->abandon();
    return false;
  }
  protect(nullptr);
  return true;
}

void Job::protect(const std::function<void()>& rest) {
  const Dataset dataset = output_->dataset();
  log_.end_stall(dataset.name(), "writing");
  protector_->start(std::exchange(output_, nullptr), rest);
  log_.end_stall(dataset.name(), "protection");
  const bool bypass = levels_[dataset.level].options.bypass;
  try {
    if (dataset.flush_required && (bypass || !options_.flush_in_background))
      cache_manager_.await_flushes();
  } catch (const Error& error) {
    if (bypass || error.kind() == ErrorKind::source_changed) throw;
    if (peers_.is_leader()) handle_.context().notify(error.what());
  }
  log_.end_stall(dataset.name(), "flushing");
  if (policy_ && dataset.is_checkpoint()) policy_->record_checkpoint(output_began_);
}

std::optional<std::string> Job::have_restart() {
  begin_call("look for a restart");
  log_.begin_restart();
  const Restart::Offer* offer = restart_->offer(Restart::Access::files);
  if (offer == nullptr && !has_restarted_) restart_->require_first_run();
  return offer != nullptr ? std::optional(offer->name) : std::nullopt;
}

std::string Job::start_restart() {
  begin_call("start a restart");
  log_.begin_restart();
  reading_ = restart_->offer(Restart::Access::files);
  if (reading_ == nullptr)
    fail(ErrorKind::not_found,
         "there is no checkpoint to restart from; ask first whether there is one");
  return reading_->name;
}

bool Job::complete_restart(bool valid) {
  if (reading_ == nullptr || !reading_->files)
    fail(ErrorKind::invalid, "there is no restart to complete; start one first");
  const Restart::Offer& offer = *std::exchange(reading_, nullptr);
  if (!peers_.all(valid)) {
    try {
      peers_.run_all([&] { offer.files->require_no_outage(); });
    } catch (const Error& error) {
      restart_->give_up(error);
      throw;
    }
    restart_->reject();
    return false;
  }
  end_restart(offer);
  return true;
}

void Job::end_restart(const Restart::Offer& offer) {
  if (offer.checkpoint_number > 0) counts_.checkpoint = offer.checkpoint_number;
  last_name_ = offer.name;
  has_restarted_ = true;
  log_.end_restart(offer);
  restart_->close();
}

// The path's last component is not resolved: it may be a link to an older dataset's file.
std::optional<std::string> Job::below_prefix(std::string_view name) const {
  const Location file = Location::parse(name);
  const Location prefix = Location::parse(options_.prefix + '/');
  std::error_code error;
  const std::string as_written = std::filesystem::absolute(name, error).lexically_normal().native();
  for (const Location& place : {file, Location{.path = std::string(without_slash(as_written))}}) {
    if (prefix.contains(place) && place.path != prefix.path) return prefix.path_to(place);
  }
  return std::nullopt;
}

std::string Job::route(std::string_view name) {
  if (!is_in_phase()) {
    if (has_failed_to_start_)
      fail(ErrorKind::invalid, "cannot route {}, as its output did not start; start it again",
           name);
    return std::string(name);
  }
  has_routed_ = true;
  const auto path = below_prefix(name);
  if (output_) {
    if (!path || path->starts_with(".railyard") || validate_relative_path(*path)) {
      fail(ErrorKind::invalid, "{} is not a file below the prefix {}; name one that is", name,
           options_.prefix);
    }
    return output_->route(*path);
  }
  const bool bare = name.find('/') == std::string_view::npos;
  if (auto found = reading_->files->find(path, bare ? std::string(name) : "")) return *found;
  fail(ErrorKind::not_found,
       "{} has no file {} within this rank's reach; check the name, or ask for a global restart",
       reading_->name, name);
}

std::string Job::folder() {
  if (output_) return output_->folder();
  return reading_ != nullptr ? reading_->files->folder() : options_.prefix;
}

bool Job::poll(bool (CheckpointPolicy::*question)()) {
  constexpr std::uint64_t yes = 1;
  constexpr std::uint64_t has_failed = 2;
  const std::uint64_t all = polling_peers_.allreduce_or(
      (policy_ && (*policy_.*question)() ? yes : 0) | (protector_->has_failed() ? has_failed : 0));
  if ((all & has_failed) != 0) wait_until_protected();
  return (all & yes) != 0;
}

bool Job::need_checkpoint() { return poll(&CheckpointPolicy::need_checkpoint); }
bool Job::should_exit() { return poll(&CheckpointPolicy::should_exit); }

void Job::set_current(std::string_view name) {
  begin_call("choose a checkpoint");
  restart_->set_current(std::string(name));
}

void Job::leave_files_of(const VersionRecord& version, bool is_routed) {
  const Container& container = handle_.container();
  if (has_only_plain_files(version.transfer.placement))
    return leave_at_named_paths(container, version);
  const std::string& folder =
      container_config_.container.bucket ? options_.prefix : options_.container;
  handle_.read(version, [&](Store&) {
    restore_to_named_paths(container, version, folder, is_routed, handle_.context());
  });
}

void Job::remove(std::string_view name, bool leave_files) {
  const auto chosen = polling_peers_.broadcast<std::string>([&] { return std::string(name); });
  const auto is_chosen = [&](const Dataset& dataset) { return dataset.name() == chosen; };
  // An application may delete some of the files first, and so before they have their checksums.
  begin_call("remove a dataset", [&](const Dataset& changed) {
    if (is_chosen(changed) && leave_files) cache_manager_.copy_out(changed);
    return is_chosen(changed);
  });
  if (leave_files) {
    restart_->take_over(chosen);
    cache_manager_.preserve_files(is_chosen);
    const bool is_routed = peers_.allreduce_or(has_routed_ ? 1 : 0) != 0;
    peers_.run_all([&] {
      if (!peers_.is_leader() || !handle_.container().open()) return;
      if (const auto version = handle_.container().find(version_name_for(chosen)))
        leave_files_of(*version, is_routed);
    });
  }
  restart_->forget(chosen);
  cache_manager_.discard(is_chosen);
  peers_.run_all([&] {
    if (!peers_.is_leader() || !handle_.container().open()) return;
    mark_deleted(handle_.container(), [&](std::vector<VersionRecord>& versions, const Record&) {
      std::erase_if(versions, [&](const VersionRecord& version) {
        const PendingVersion& transfer = version.transfer;
        return is_replaced(transfer) ? name_for_restart(transfer) != chosen
                                     : transfer.name != version_name_for(chosen);
      });
      for (VersionRecord& version : versions) {
        version.leaves_files = leave_files && !is_replaced(version.transfer) &&
                               has_only_plain_files(version.transfer.placement);
      }
    });
    free_deleted(handle_.container());
  });
}

void Job::wait() {
  await_protection("wait for flushes");
  cache_manager_.wait();
  log_.end_stall("", "flushing");
}

void Job::await_protection(std::string_view call) {
  if (!is_in_phase()) log_.begin_stall();
  begin_call(call);
  log_.end_stall("", "protection");
}

void Job::wait_until_protected() { await_protection("wait for a checkpoint"); }

void Job::wait_until_durable(Outcome& outcome) {
  wait_until_protected();
  cache_manager_.flush(outcome.id());
  cache_manager_.wait();
  log_.end_stall(outcome.name(), "flushing");
  peers_.run_all([&] {
    if (!peers_.is_leader() || outcome.is_durable()) return;
    if (const auto failure = outcome.failure()) throw Error(*failure);
    fail(ErrorKind::not_found,
         "{} has left the cache unflushed; wait for it before the next save, or flush more often",
         outcome.name());
  });
  outcome.set_durable();
}

void Job::finish() {
  reading_ = nullptr;
  if (output_) complete_output(false);
  // One dataset that has failed or changed must not keep the others out of the container.
  std::optional<Error> failure;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const Error& error) {
      if (!failure) failure = error;
    }
  };
  attempt([&] { wait_until_protected(); });
  attempt([&] { cache_manager_.require_unchanged(); });
  if (options_.flush_every > 0) cache_manager_.flush_newest_checkpoint();
  cache_manager_.wait();
  log_.end_stall("", "flushing");
  restart_->close();
  peers_.run_all([&] {
    mapped_files_.retire_all();
    space_.remove_copies();
    space_.finish();
    // Without `fetch`, the next run could not use the container.
    if (failure || !options_.fetch) return;
    best_effort(handle_.context(), "free the cache", [&] { cache_manager_.free_memory(); });
    space_.finish();
  });
  // Wait for queued log requests, so that the last checkpoint counts towards a halt even if the
  // process exits at once.
  if (log_client_) log_client_->ask([](Container&) { return true; });
  if (failure) throw Error(*failure);
  log_.end_job();
}

}  // namespace railyard::checkpoint
