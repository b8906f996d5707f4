#include "checkpoint/output.hpp"

#include "base/error.hpp"
#include "checkpoint/bypass.hpp"
#include "checkpoint/encode.hpp"
#include "checkpoint/stream_io.hpp"
#include "checkpoint/written_links.hpp"
#include "container/format/layout.hpp"

namespace railyard::checkpoint {

Output::Output(const JobContext& job, AsyncLogClient* log_client, Dataset dataset)
    : job_(job),
      log_client_(log_client),
      dataset_(std::move(dataset)),
      level_(job.levels[dataset_.level]) {
  written_.lists_folder = level_.role.manages_cache();
  if (level_.options.bypass) {
    begin_in_place();
  } else if (log_client != nullptr) {
    // Request the sequence number now, so that datasets are ordered by when they began. The request
    // runs while the application writes.
    sequence_ = log_client->try_post([name = version_name_for(dataset_.name()),
                                      least = dataset_.sequence - 1](Container& container) {
      container.open_or_create();
      return container.allocate_sequence(name, least);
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
    container.open_or_create();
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

void Output::await_sequence() {
  const auto taken = job_.peers.broadcast<std::uint64_t>(
      [&] { return sequence_ ? log_client_->await(*sequence_).value_or(0) : 0; });
  if (taken == 0) return;
  dataset_.sequence = taken;
  dataset_.sequence_is_durable = true;
}

RankFiles Output::count_files() {
  RankFiles rank_files =
      assign_files(job_.peers, cached_.value().store(), CachedDataset::files, written_, dataset_);
  if (dataset_.is_checkpoint() && dataset_.bytes == 0 && !job_.options.allow_empty) {
    fail(ErrorKind::invalid,
         "the checkpoint {} holds no bytes; finish all writes before it is completed, or set "
         "allow_empty (SCR_ALLOW_EMPTY=1)",
         dataset_.name());
  }
  return rank_files;
}

// The baseline is taken first, so that a file which assign_files() misses shows as added.
void Output::complete() {
  Collectives& peers = job_.peers;
  const Context& context = job_.handle.context();
  peers.run_all([&] {
    if (!written_.lists_folder) return;
    cached_.value().end_writing();
    const std::string folder(without_slash(cached_.value().files_folder()));
    resolve_symbolic_links(folder, job_.options.outside_links, context);
    if (transfer_) break_hard_links(folder, context);
    baseline_ = std::make_shared<Baseline>(folder, context);
    if (!transfer_ && !dataset_.is_output) cached_.value().put_listing(baseline_->paths());
  });
  const auto require_unchanged = [&] {
    peers.run_all([&] {
      if (baseline_) baseline_->require_unchanged(context);
    });
  };
  try {
    transfer_ ? complete_in_place(count_files()) : complete_in_cache(count_files());
  } catch (const Error& error) {
    // A file that changes while it is read looks damaged or missing.
    if (error.kind() == ErrorKind::damaged || error.kind() == ErrorKind::not_found)
      require_unchanged();
    throw;
  }
  if (!transfer_) require_unchanged();
}

void Output::complete_in_cache(RankFiles rank_files) {
  await_sequence();
  RankRole role = level_.role;
  if (level_.options.bypass) role.sets.clear();
  if (job_.peers.all(!written_.whole_folder) && role.manages_cache()) cached_.value().mark_routed();
  encode_and_mark(job_.peers, dataset_, cached_.value(), std::move(rank_files), role,
                  job_.handle.context());
}

void Output::complete_in_place(RankFiles rank_files) {
  Collectives& peers = job_.peers;
  const Context& context = job_.handle.context();
  peers.run_all([&] {
    take_checksums(rank_files, cached_.value().store(), CachedDataset::files, level_.role, context);
  });
  const std::vector<RankFiles> files_of_ranks = peers.gather(rank_files);
  const bool is_routed = peers.all(!written_.whole_folder);
  peers.run_all([&] {
    if (!peers.is_leader()) return;
    SaveSession session(job_.handle.container(), transfer_.value());
    const VersionRecord version =
        commit_in_place(session, dataset_, files_of_ranks, *baseline_, is_routed);
    heartbeat_.reset();
    publish(session.container(), version, true);
    session.clean_up(true);
  });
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
