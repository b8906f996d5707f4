#include "checkpoint/output.hpp"

#include "base/error.hpp"
#include "checkpoint/bypass.hpp"
#include "checkpoint/seal.hpp"
#include "checkpoint/stream_io.hpp"
#include "container/layout.hpp"
#include "container/prune.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Duration pulse_interval = 1s;

}  // namespace

Output::Output(const Setting& setting, Liaison* liaison, Dataset dataset)
    : setting_(setting),
      liaison_(liaison),
      dataset_(std::move(dataset)),
      level_(setting.levels[dataset_.level]),
      shelf_(level_.cache.folder_of(dataset_), setting.visit.context()),
      folder_(shelf_.folder() + '/' + Shelf::files) {
  written_.lists_folder = level_.seat.keeps_cache();
  if (level_.options.bypass) {
    reserve_in_place();
  } else if (liaison != nullptr) {
    // Taken now, so that order is by beginning; but while the application writes.
    sequence_ = liaison->try_post([name = version_name_for(dataset_.name()),
                                   least = dataset_.sequence - 1](Container& container) {
      container.open_or_create();
      const std::uint64_t sequence = container.take_sequence(name, least);
      container.leave_hint();
      return sequence;
    });
  }
  if (!transfer_) on_each_shelf(&Shelf::begin_writing);
}

void Output::on_each_shelf(void (Shelf::*step)() const) {
  setting_.peers.together([&] {
    if (level_.seat.keeps_cache()) (shelf_.*step)();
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
  // In any other folder, the files go by way of the cache, and their flush finds this transfer.
  if (!transfer.folder.starts_with(layout::data)) return pulse_.reset();
  transfer_ = transfer;
  dataset_.part_of_rank.assign(peers.size(), 0);
  dataset_.parts = 1;
  written_.lists_folder = peers.leads();
  peers.together([&] {
    folder_ = setting_.visit.container().store().locate(without_slash(transfer.folder)) + '/';
  });
}

std::string Output::route(const std::string& path) {
  make_folders(folder_ + std::string(parent_of(path)));
  const std::lock_guard lock(mutex_);
  written_.paths.insert(path);
  return folder_ + path;
}

std::string Output::folder() {
  make_folders(folder_);
  const std::lock_guard lock(mutex_);
  written_.whole_folder = true;
  return std::string(without_slash(folder_));
}

void Output::settle_sequence() {
  const auto taken = setting_.peers.announce<std::uint64_t>(
      [&] { return sequence_ ? liaison_->await(*sequence_).value_or(0) : 0; });
  if (taken == 0) return;
  dataset_.sequence = taken;
  dataset_.anchored = true;
}

void Output::complete() {
  Peers& peers = setting_.peers;
  Context& context = setting_.visit.context();
  if (!transfer_) {
    Share share = take_census(peers, shelf_.store(), Shelf::files, written_, dataset_);
    on_each_shelf(&Shelf::end_writing);
    settle_sequence();
    Seat seat = level_.seat;
    if (level_.options.bypass) seat.sets.clear();
    return seal(peers, dataset_, shelf_, std::move(share), seat, context);
  }

  Container& container = setting_.visit.container();
  Share share = take_census(peers, container.store(), transfer_->folder, written_, dataset_);
  peers.together(
      [&] { take_checksums(share, container.store(), transfer_->folder, level_.seat, context); });
  const std::vector<Share> shares = peers.gather(share);
  peers.together([&] {
    if (!peers.leads()) return;
    container.open();
    const VersionRecord version = commit_in_place(container, *transfer_, dataset_, shares);
    pulse_.reset();
    publish(container, version);
    try_to(context, "tidy up after the commit",
           [&] { remove_tree(container.store(), layout::work_of(transfer_->id)); });
    keep_newest(container, setting_.options.keep);
  });
}

void Output::abandon() {
  const Context& context = setting_.visit.context();
  pulse_.reset();
  setting_.peers.together([&] {
    try_to(context, "free a dataset that was given up", [&] {
      if (level_.seat.keeps_cache()) shelf_.remove();
      if (!level_.options.bypass || !setting_.peers.leads()) return;
      Container& container = setting_.visit.container();
      container.open();
      for (const Reservation& open : std::vector(container.transfers())) {
        if (open.origin == dataset_.id && !container.cancel(open)) container.discard(open);
      }
    });
  });
}

}  // namespace railyard::checkpoint
