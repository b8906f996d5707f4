#include "checkpoint/output.hpp"

#include "base/error.hpp"
#include "checkpoint/adoption.hpp"
#include "checkpoint/bypass.hpp"
#include "checkpoint/encode.hpp"
#include "checkpoint/stream_io.hpp"
#include "checkpoint/written_links.hpp"
#include "container/format/layout.hpp"

namespace railyard::checkpoint {

void require_buffer_path(const std::string& path) {
  auto reason = validate_relative_path(path);
  if (path.empty() || is_folder_key(path)) reason = "it has no name";
  if (path.starts_with(".railyard")) reason = "Railyard uses that name";
  if (reason)
    fail(ErrorKind::invalid, "'{}' cannot be a file of a checkpoint, as {}; rename it", path,
         *reason);
}

Output::Output(const JobContext& job, AsyncLogClient* log_client, Dataset dataset,
               std::shared_ptr<Outcome> outcome)
    : job_(job),
      log_client_(log_client),
      dataset_(std::move(dataset)),
      outcome_(std::move(outcome)),
      level_(job.levels[dataset_.level]) {
  written_.lists_folder = level_.role.manages_cache();
  if (level_.options.bypass) {
    begin_in_place();
  } else if (log_client != nullptr) {
    // Request the sequence number now, so that datasets are ordered by when they began. The request
    // runs while the application writes.
    sequence_ = log_client->try_post([dataset = dataset_](Container& container) {
      open_for(container, dataset, IfGone::fail);
      return Position{
          container.allocate_sequence(version_name_for(dataset.name()), dataset.sequence - 1),
          container.state().container};
    });
  }
  if (transfer_) return;
  const CachedDataset& cached =
      cached_.emplace(level_.cache.folder_of(dataset_), job.handle.context());
  job.peers.run_all([&] {
    if (!level_.role.manages_cache()) return;
    job.space.use(cached.folder());
    cached.begin_writing();
  });
}

void Output::begin_in_place() {
  Collectives& peers = job_.peers;
  const auto transfer = peers.broadcast<PendingVersion>([&] {
    Container& container = job_.handle.container();
    open_for(container, dataset_, IfGone::fail);
    PendingVersion wanted = dataset_.pending_version();
    wanted.sequence = std::max(dataset_.sequence, container.state().last_sequence + 1);
    const auto begun = container.reserve_dataset(wanted);
    if (!begun)
      fail(ErrorKind::conflict,
           "another job has just written {} too; give each job a container of its own",
           dataset_.name());
    heartbeat_.emplace(container.context(), 1s,
                       [&container, id = begun->transfer.id](Heartbeat& heartbeat) {
                         heartbeat.send(container.store(), layout::heartbeat_of(id));
                       });
    return begun->transfer;
  });
  if (dataset_.container_id.empty()) {
    dataset_.container_id =
        peers.broadcast<std::string>([&] { return job_.handle.container().state().container; });
  }
  dataset_.sequence = transfer.sequence;
  dataset_.sequence_is_durable = true;
  // If the container puts the transfer's files in any other folder, they go through the cache, and
  // their flush joins this transfer.
  if (!transfer.folder.starts_with(layout::data)) return heartbeat_.reset();
  transfer_ = transfer;
  dataset_.part_of_rank.assign(peers.size(), 0);
  dataset_.parts = 1;
  written_.lists_folder = peers.is_leader();
  peers.run_all([&] {
    Store& store = job_.handle.container().store();
    const std::string data =
        layout::on_target(transfer.placement.targets.front(), layout::data_of(transfer.id));
    cached_.emplace(store.url(without_slash(data)), job_.handle.context());
    // Through the container's store, which refuses a target that is not mounted.
    if (peers.is_leader()) put_durably(store, {{data + CachedDataset::writing_key, ""}});
  });
}

std::string Output::route(const std::string& path) {
  const std::string folder = cached_.value().files_folder();
  make_folders(folder);
  make_folders_like(folder, job_.options.prefix + '/', parent_of(path));
  const std::lock_guard lock(mutex_);
  written_.paths.insert(path);
  return folder + path;
}

std::string Output::folder() {
  const std::string folder = cached_.value().files_folder();
  make_folders(folder);
  const std::lock_guard lock(mutex_);
  written_.whole_folder = true;
  return std::string(without_slash(folder));
}

void Output::add_path(const std::string& path) {
  require_buffer_path(path);
  const std::lock_guard lock(mutex_);
  written_.paths.insert(path);
}

std::vector<std::shared_ptr<internal::MappedFile>> Output::map(
    MappedFiles& mapped, const std::vector<internal::FileSize>& files) {
  for (const auto& [path, bytes] : files) add_path(path);
  auto result = mapped.map(cached_.value(), files);
  // They become a version's files, and so are never written again.
  if (transfer_) mapped.retire_all();
  return result;
}

void Output::put(const std::string& path, std::string_view bytes) {
  add_path(path);
  const std::string place = cached_.value().files_folder() + path;
  Descriptor file = create_file(place);
  file.write_at(0, bytes, place);
  file.close(place);
}

void Output::count_files() {
  rank_files_ =
      assign_files(job_.peers, cached_.value().store(), CachedDataset::files, written_, dataset_);
  if (dataset_.is_checkpoint() && dataset_.bytes == 0 && !job_.options.allow_empty) {
    fail(ErrorKind::invalid,
         "the checkpoint {} holds no bytes; finish all writes before it is completed, or set "
         "allow_empty (SCR_ALLOW_EMPTY=1)",
         dataset_.name());
  }
}

void Output::require_unchanged() {
  job_.peers.run_all([&] {
    if (baseline_) baseline_->require_unchanged(job_.handle.context());
  });
}

// A file that changes while it is read looks damaged or missing.
void Output::blaming_changes(const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::damaged || error.kind() == ErrorKind::not_found)
      require_unchanged();
    throw;
  }
}

// The baseline is taken first, so that a file which assign_files() misses shows as added.
void Output::close() {
  const Context& context = job_.handle.context();
  job_.peers.run_all([&] {
    if (!written_.lists_folder) return;
    const CachedDataset& cached = cached_.value();
    cached.end_writing();
    cached.remove_recycled_files();
    const std::string folder(without_slash(cached.files_folder()));
    resolve_symbolic_links(folder, job_.options.outside_links, context);
    if (transfer_) break_hard_links(folder, context);
    baseline_ = std::make_shared<Baseline>(folder, context, outcome_ != nullptr);
    if (!transfer_ && !dataset_.is_output) cached.put_listing(baseline_->paths());
  });
  blaming_changes([&] { count_files(); });
}

bool Output::is_routed() { return job_.peers.all(!written_.whole_folder && !outcome_); }

void Output::prepare_cache() {
  const auto [sequence, container_id] = job_.peers.broadcast<Position>(
      [&] { return sequence_ ? log_client_->await(*sequence_).value_or(Position{}) : Position{}; });
  if (sequence != 0) {
    dataset_.container_id = container_id;
    dataset_.sequence = sequence;
    dataset_.sequence_is_durable = true;
  }
  if (is_routed() && level_.role.manages_cache()) cached_.value().mark_routed();
}

void Output::protect() {
  if (transfer_) return blaming_changes([&] { complete_in_place(); });
  blaming_changes([&] {
    prepare_cache();
    RankRole role = level_.role;
    if (level_.options.bypass) role.sets.clear();
    encode_and_mark(job_.peers, dataset_, cached_.value(), std::move(rank_files_), role,
                    job_.handle.context());
  });
  require_unchanged();
}

void Output::prepare_to_protect_apart() {
  if (level_.role.manages_cache()) cached_.value().mark_unprotected();
  prepare_cache();
}

void Output::write_manifest() {
  const CachedDataset& cached = cached_.value();
  take_checksums(rank_files_, cached.store(), CachedDataset::files, level_.role,
                 job_.handle.context());
  cached.put({dataset_.attempt, std::move(rank_files_)});
}

void Output::mark_cache(const std::stop_token& stop) {
  const Context& context = job_.handle.context();
  for (Duration pause = 1ms; cached_.value().ranks().size() < level_.role.cache_ranks;
       pause = std::min<Duration>(2 * pause, 50ms))
    context.runtime.sleep(pause, stop);
  baseline_->require_unchanged(context);
  cached_.value().mark_complete(dataset_);
}

void Output::complete_in_place() {
  Collectives& peers = job_.peers;
  const Context& context = job_.handle.context();
  peers.run_all([&] {
    take_checksums(rank_files_, cached_.value().store(), CachedDataset::files, level_.role,
                   context);
  });
  const std::vector<RankFiles> files_of_ranks = peers.gather(rank_files_);
  const bool has_named_paths = is_routed();
  peers.run_all([&] {
    if (!peers.is_leader()) return;
    SaveSession session(job_.handle.container(), transfer_.value());
    const VersionRecord version =
        commit_in_place(session, dataset_, files_of_ranks, *baseline_, has_named_paths);
    heartbeat_.reset();
    publish(session.container(), version, true);
    session.clean_up(true);
  });
}

void Output::invalidate() const {
  if (!level_.role.manages_cache()) return;
  best_effort(job_.handle.context(), "give a checkpoint up", [&] { cached_.value().invalidate(); });
}

void Output::abandon() {
  const Context& context = job_.handle.context();
  heartbeat_.reset();
  job_.peers.run_all([&] {
    best_effort(context, "free a dataset that was given up", [&] {
      if (!transfer_ && level_.role.manages_cache()) job_.space.abandon(cached_.value().folder());
      job_.space.finish();
      if (level_.options.bypass && job_.peers.is_leader())
        cancel_transfers_of(job_.handle.container(), dataset_.id);
    });
  });
}

}  // namespace railyard::checkpoint
