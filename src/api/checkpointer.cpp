// Checkpointer, and the calls of Client that go with it.

#include <unistd.h>

#include <filesystem>

#include "api/call.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/container_history.hpp"
#include "checkpoint/halt.hpp"
#include "checkpoint/job.hpp"
#include "checkpoint/parts.hpp"
#include "checkpoint/scavenge.hpp"
#include "container/ops/unshare.hpp"
#include "container/pool/pooled_store.hpp"
#include "fs/internal.hpp"

namespace railyard {

struct Checkpointer::State {
  State() = default;
  State(const State&) = delete;
  // A forked child has none of the job's threads to wait for.
  ~State() {
    if (process != ::getpid()) std::ignore = own.release();
  }

  [[nodiscard]] checkpoint::Job& job() const {
    if (process == ::getpid()) return *own;
    fail(ErrorKind::invalid,
         "a forked child cannot use its parent's Checkpointer; make one of its own");
  }

  pid_t process = ::getpid();
  Config config;
  Client::NoticeHandler on_notice;
  std::unique_ptr<checkpoint::Job> own;
};

Checkpointer::Checkpointer(const CheckpointOptions& options, std::shared_ptr<Group> group,
                           Settings settings, Client::NoticeHandler on_notice)
    : state_(std::make_unique<State>()) {
  checkpoint::Collectives collectives(std::move(group));
  Config& config = state_->config;
  collectives.run_all([&] { config = parse_config(std::move(settings)); });
  if (collectives.size() > 1) {
    config.policy.launch.rank = collectives.rank();
    config.policy.launch.size = collectives.size();
  }
  state_->on_notice = std::move(on_notice);
  const CheckpointOptions agreed =
      checkpoint::agree_on_options(collectives, options, config.settings.environment());
  checkpoint::ContainerConfig container_config{config, notifier(config, state_->on_notice),
                                               Location::parse(agreed.container)};
  state_->own = std::make_unique<checkpoint::Job>(collectives, agreed, std::move(container_config),
                                                  node_name(config.settings));
}

Checkpointer::Checkpointer(Checkpointer&&) noexcept = default;
Checkpointer& Checkpointer::operator=(Checkpointer&&) noexcept = default;
Checkpointer::~Checkpointer() = default;

std::string Checkpointer::start_output(std::string_view name, Purpose purpose,
                                       std::string_view unnamed_stem) {
  return state_->job().start_output(name, purpose, unnamed_stem);
}

bool Checkpointer::complete_output(bool valid) { return state_->job().complete_output(valid); }
std::optional<std::string> Checkpointer::have_restart() { return state_->job().have_restart(); }
std::string Checkpointer::start_restart() { return state_->job().start_restart(); }
bool Checkpointer::complete_restart(bool valid) { return state_->job().complete_restart(valid); }

std::string Checkpointer::route(std::string_view name) {
  std::string path = state_->job().route(name);
  if (!state_->job().is_in_phase()) unshare(name);
  return path;
}

void Checkpointer::unshare(std::string_view name) {
  namespace fs = std::filesystem;
  unshare_from_version(name);
  std::error_code error;
  const fs::path path = fs::weakly_canonical(fs::absolute(name, error), error);
  // A link stays only where this user can change neither it nor its file.
  if (error || is_link_to_version(fs::absolute(name))) return;
  internal::require_outside_versions(
      (fs::is_directory(path, error) ? path : path.parent_path()).native());
}

std::string Checkpointer::folder() { return state_->job().folder(); }
bool Checkpointer::need_checkpoint() { return state_->job().need_checkpoint(); }
bool Checkpointer::should_exit() { return state_->job().should_exit(); }
void Checkpointer::set_current(std::string_view name) { state_->job().set_current(name); }
void Checkpointer::drop(std::string_view name) { state_->job().remove(name, true); }
void Checkpointer::remove(std::string_view name) { state_->job().remove(name, false); }
void Checkpointer::wait() { state_->job().wait(); }
void Checkpointer::finish() { state_->job().finish(); }
void Checkpointer::wait_until_protected() { state_->job().wait_until_protected(); }

void Checkpointer::wait_until_durable(const SavedCheckpoint& saved) {
  state_->job().wait_until_durable(*saved.outcome_);
}

SavedCheckpoint Checkpointer::save(std::string_view name, const std::vector<NamedBuffer>& buffers,
                                   const AttributeMap& attributes) {
  return SavedCheckpoint(state_->job().save(name, buffers, attributes));
}

std::optional<std::string> Checkpointer::load(const std::vector<BufferToFill>& buffers,
                                              std::string_view name) {
  return state_->job().load(buffers, name);
}

std::string SavedCheckpoint::name() const { return outcome_->name(); }
bool SavedCheckpoint::is_protected() const { return outcome_->is_protected(); }
bool SavedCheckpoint::is_durable() const { return outcome_->is_durable(); }
std::optional<Error> SavedCheckpoint::failure() const { return outcome_->failure(); }

namespace internal {

struct CheckpointAccess {
  static checkpoint::Job& of(Checkpointer& job) { return job.state_->job(); }
};

void start_save(Checkpointer& job, std::string_view name, const AttributeMap& attributes) {
  CheckpointAccess::of(job).start_save(name, attributes);
}

std::vector<std::shared_ptr<MappedFile>> map_files(Checkpointer& job,
                                                   const std::vector<FileSize>& files) {
  return CheckpointAccess::of(job).map_files(files);
}

SavedCheckpoint finish_save(Checkpointer& job, std::function<void(const PutFile&)> rest) {
  return SavedCheckpoint(CheckpointAccess::of(job).finish_save(std::move(rest)));
}

std::optional<std::string> start_load(Checkpointer& job, std::string_view name) {
  return CheckpointAccess::of(job).start_load(name);
}

std::vector<std::uint64_t> sizes_of(Checkpointer& job, const std::vector<std::string>& paths) {
  return CheckpointAccess::of(job).sizes_of(paths);
}

void read(Checkpointer& job, const std::vector<ReadRange>& ranges) {
  CheckpointAccess::of(job).read(ranges);
}

bool finish_load(Checkpointer& job, std::string_view failure) {
  return CheckpointAccess::of(job).finish_load(failure);
}

std::vector<std::string> gather(Checkpointer& job, const std::string& own) {
  return CheckpointAccess::of(job).peers().gather(own);
}

std::string scatter(Checkpointer& job, const std::vector<std::string>& values) {
  return CheckpointAccess::of(job).peers().scatter<std::string>([&] { return values; });
}

std::string reserve_parts(const Client& client, std::string_view container, std::string_view name,
                          const AttributeMap& attributes, std::uint32_t parts, std::uint64_t bytes,
                          const Monitor& monitor) {
  Call call(client, monitor);
  const Location location = Location::parse(container).resolved();
  OpenedContainer opened(call, location);
  check_destination(call, *opened.store, location);
  return encode(checkpoint::reserve_parts(opened.container, name,
                                          {attributes.begin(), attributes.end()}, parts, bytes));
}

void send_part(const Client& client, std::string_view container, std::string_view ticket,
               std::uint32_t part, const std::vector<NamedBuffer>& buffers,
               const Monitor& monitor) {
  Call call(client, monitor);
  OpenedContainer opened(call, Location::parse(container));
  opened.require();
  MemorySource::Files files;
  for (const auto& [path, bytes] : buffers) files[path].append(bytes);
  call.transfer("save", "memory", container, [&] {
    const auto dataset = decode<checkpoint::Dataset>(ticket, "a save's ticket");
    checkpoint::send_part(opened.container, dataset, part, std::move(files), call.context());
    return call.summary(dataset.name());
  });
}

}  // namespace internal

Scavenging Client::scavenge(std::string_view cache, std::string_view container,
                            const ScavengeOptions& options, const Monitor& monitor) const {
  Call call(*this, monitor);
  const Location to = Location::parse(container).resolved();
  const checkpoint::Cache own(std::string(cache), to.text());
  return call.transfer("scavenge", cache, to.text(), [&] {
    find(call, Location::parse(std::string(cache) + '/'), {});
    const auto store = open_container_store(call, to);
    require_folder_or_nothing(*store);
    Scavenging result{
        checkpoint::scavenge(own, *store, options, state_->config.wait, call.context())};
    const Summary summary = call.summary();
    result.totals = summary.totals;
    result.totals.files = result.totals.bytes = 0;
    for (const ScavengedDataset& dataset : result.datasets) {
      if (dataset.fate != ScavengedDataset::Fate::saved) continue;
      result.totals.files += dataset.files;
      result.totals.bytes += dataset.bytes;
    }
    result.seconds = summary.seconds;
    return result;
  });
}

void Client::set_halt(std::string_view container, const Halt& halt, const Monitor& monitor) const {
  Call call(*this, monitor);
  OpenedContainer opened(call, Location::parse(container));
  if (!opened.exists && halt == Halt{}) return;
  // If the real container is only out of sight, a new one would make a job look like a first run.
  if (!opened.exists) checkpoint::open_unless_first_run(opened.container);
  opened.container.open_or_create();
  if (!opened.exists) {
    call.context().notify(
        fmt::format("{} had no container, so one was made; if a job is running, check the location",
                    container));
  }
  checkpoint::write_halt(opened.container, halt);
}

Halt Client::halt(std::string_view container, const Monitor& monitor) const {
  Call call(*this, monitor);
  const OpenedContainer opened(call, Location::parse(container));
  return opened.exists ? checkpoint::read_halt(opened.container.state()) : Halt{};
}

}  // namespace railyard
