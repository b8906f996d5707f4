#include "checkpoint/output.hpp"

#include "base/error.hpp"
#include "checkpoint/bypass.hpp"
#include "checkpoint/encode.hpp"
#include "checkpoint/stream_io.hpp"
#include "checkpoint/written_links.hpp"
#include "container/format/layout.hpp"
#include "container/gc/prune.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Duration pulse_interval = 1s;

}  // namespace

Output::Output(const Setting& setting, Liaison* liaison, Dataset dataset)
    : setting_(setting),
      liaison_(liaison),
      dataset_(std::move(dataset)),
      level_(setting.levels[dataset_.level]) {
  written_.lists_folder = level_.seat.keeps_cache();
  if (level_.options.bypass) {
    reserve_in_place();
  } else if (liaison != nullptr) {
    // Request the sequence number now, so that datasets are ordered by when they began. The request
    // runs while the application writes.
    sequence_ = liaison->try_post([name = version_name_for(dataset_.name()),
                                   least = dataset_.sequence - 1](Container& container) {
      container.open_or_create();
      const std::uint64_t sequence = container.take_sequence(name, least);
      container.leave_hint();
      return sequence;
    });
  }
  if (transfer_) return;
  const Shelf& shelf = shelf_.emplace(level_.cache.folder_of(dataset_), setting.visit.context());
  setting.peers.together([&] {
    if (!level_.seat.keeps_cache()) return;
    setting.space.use(shelf.folder());
    shelf.begin_writing();
  });
}

void Output::reserve_in_place() {
  Peers& peers = setting_.peers;
  const auto transfer = peers.announce<Reservation>([&] {
    Container& container = setting_.visit.container();
    container.open_or_create();
    Reservation wanted = dataset_.reservation();
    wanted.sequence = std::max(dataset_.sequence, container.state().last_sequence + 1);
    const auto grant = container.reserve_dataset(wanted);
    if (!grant)
      fail(ErrorKind::conflict,
           "another job has just written {} too; give each job a container of its own",
           dataset_.name());
    pulse_ = container.context().runtime.start(
        [&container, own = grant->transfer](const std::stop_token& stop) {
          for (;;) {
            container.context().runtime.sleep(pulse_interval, stop);
            show_life(container, own);
          }
        });
    return grant->transfer;
  });
  dataset_.sequence = transfer.sequence;
  dataset_.anchored = true;
  // If the container puts the transfer's files in any other folder, they go through the cache, and
  // their flush joins this transfer.
  if (!transfer.folder.starts_with(layout::data)) return pulse_.reset();
  transfer_ = transfer;
  dataset_.part_of_rank.assign(peers.size(), 0);
  dataset_.parts = 1;
  written_.lists_folder = peers.leads();
  peers.together([&] {
    Store& store = setting_.visit.container().store();
    const std::string data =
        layout::on_target(transfer.placement.targets.front(), layout::data_of(transfer.id));
    shelf_.emplace(store.locate(without_slash(data)), setting_.visit.context());
    // Through the container's store, which refuses a target that is not mounted.
    if (peers.leads()) put_durably(store, {{data + Shelf::writing_key, ""}});
  });
}

std::string Output::route(const std::string& path) {
  const std::string folder = shelf_.value().files_folder();
  make_folders(folder);
  make_folders_like(folder, setting_.options.prefix + '/', parent_of(path));
  const std::lock_guard lock(mutex_);
  written_.paths.insert(path);
  return folder + path;
}

std::string Output::folder() {
  const std::string folder = shelf_.value().files_folder();
  make_folders(folder);
  const std::lock_guard lock(mutex_);
  written_.whole_folder = true;
  return std::string(without_slash(folder));
}

void Output::settle_sequence() {
  const auto taken = setting_.peers.announce<std::uint64_t>(
      [&] { return sequence_ ? liaison_->await(*sequence_).value_or(0) : 0; });
  if (taken == 0) return;
  dataset_.sequence = taken;
  dataset_.anchored = true;
}

Share Output::count_files() {
  Share share =
      take_census(setting_.peers, shelf_.value().store(), Shelf::files, written_, dataset_);
  if (dataset_.is_checkpoint() && dataset_.bytes == 0 && !setting_.options.allow_empty) {
    fail(ErrorKind::invalid,
         "the checkpoint {} holds no bytes; finish all writes before it is completed, or set "
         "allow_empty (SCR_ALLOW_EMPTY=1)",
         dataset_.name());
  }
  return share;
}

// The baseline is taken first, so that a file which assign_files() misses shows as added.
void Output::complete() {
  Peers& peers = setting_.peers;
  const Context& context = setting_.visit.context();
  peers.together([&] {
    if (!written_.lists_folder) return;
    shelf_.value().end_writing();
    const std::string folder(without_slash(shelf_.value().files_folder()));
    resolve_symbolic_links(folder, setting_.options.outside_links, context);
    if (transfer_) break_hard_links(folder, context);
    baseline_ = std::make_shared<Baseline>(folder, context);
  });
  const auto require_unchanged = [&] {
    peers.together([&] {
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

void Output::complete_in_cache(Share share) {
  settle_sequence();
  Seat seat = level_.seat;
  if (level_.options.bypass) seat.sets.clear();
  seal(setting_.peers, dataset_, shelf_.value(), std::move(share), seat, setting_.visit.context());
  if (setting_.peers.all(!written_.whole_folder) && seat.keeps_cache())
    shelf_.value().note_routed();
}

void Output::complete_in_place(Share share) {
  Peers& peers = setting_.peers;
  const Context& context = setting_.visit.context();
  const Reservation& transfer = transfer_.value();
  peers.together(
      [&] { take_checksums(share, shelf_.value().store(), Shelf::files, level_.seat, context); });
  const std::vector<Share> shares = peers.gather(share);
  const bool is_routed = peers.all(!written_.whole_folder);
  peers.together([&] {
    if (!peers.leads()) return;
    Container& container = setting_.visit.container();
    container.open();
    const VersionRecord version =
        commit_in_place(container, transfer, dataset_, shares, *baseline_, is_routed);
    pulse_.reset();
    publish(container, version, true);
    try_to(context, "tidy up after the commit",
           [&] { remove_tree(container.store(), layout::work_of(transfer.id)); });
  });
}

void Output::abandon() {
  const Context& context = setting_.visit.context();
  pulse_.reset();
  setting_.peers.together([&] {
    try_to(context, "free a dataset that was given up", [&] {
      if (!transfer_ && level_.seat.keeps_cache()) setting_.space.abandon(shelf_.value().folder());
      setting_.space.finish();
      if (level_.options.bypass && setting_.peers.leads())
        cancel_transfers_of(setting_.visit.container(), dataset_.id);
    });
  });
}

}  // namespace railyard::checkpoint
