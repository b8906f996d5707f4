#include "container/ops/transfers.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/crew.hpp"
#include "container/format/layout.hpp"
#include "container/gc/ballast.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/flushers.hpp"
#include "container/ops/save.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

constexpr std::size_t min_id_prefix_length = 4;

Timestamp to_timestamp(std::int64_t time_ns) { return Timestamp(Duration(time_ns)); }

bool is_flush(const PendingVersion& transfer) {
  return transfer.dataset.ranks > 0 && !transfer.original;
}

std::vector<WorkerInfo> workers_of(Store& store, const PendingVersion& transfer) {
  if (is_flush(transfer)) return list_flushers(store, layout::work_of(transfer.id));
  const auto launch = crew_of(store, transfer);
  if (!launch && transfer.node.empty()) return {};
  if (!launch) return {{.node = transfer.node}};

  std::map<std::string, std::int64_t> heartbeats;
  store.list(worker_heartbeats_folder(launch->folder()), Listing::tree,
             [&](const ObjectInfo& info) {
               heartbeats[info.key] = info.attributes.modified_ns;
               return true;
             });
  std::map<std::uint32_t, std::string> members;
  read_members(store, *launch, members);
  std::vector<WorkerInfo> workers;
  for (const auto& [rank, node] : members) {
    const auto heartbeat = heartbeats.find(worker_heartbeat_key(launch->folder(), rank));
    workers.push_back({rank, node});
    if (heartbeat != heartbeats.end()) workers.back().last_seen = to_timestamp(heartbeat->second);
  }
  return workers;
}

TransferInfo describe(Store& store, const PendingVersion& transfer) {
  TransferInfo info = outline_transfer(transfer);
  info.done_bytes = bytes_done_in(store, layout::work_of(transfer.id));
  info.workers = workers_of(store, transfer);
  return info;
}

}  // namespace

TransferInfo outline_transfer(const PendingVersion& transfer) {
  return {transfer.id,
          transfer.name,
          transfer.files,
          transfer.bytes,
          0,
          to_timestamp(transfer.begun_ns),
          {},
          is_flush(transfer)};
}

std::vector<TransferInfo> list_transfers(Container& container) {
  std::vector<TransferInfo> found;
  for (const PendingVersion& transfer : container.transfers()) {
    found.push_back(describe(container.store(), transfer));
  }
  return found;
}

TransferInfo cancel_transfer(Container& container, std::string_view id, bool dry_run,
                             const Context& context) {
  Store& store = container.store();
  const auto is_other = [&](const PendingVersion& transfer) {
    return id.size() < min_id_prefix_length || !transfer.id.starts_with(id);
  };
  std::vector<PendingVersion> named = container.transfers();
  std::erase_if(named, is_other);
  // A cancellation that was itself cut short has still to free the data.
  if (named.empty()) std::erase_if(named = container.cancelled(), is_other);
  if (named.size() != 1) {
    fail(named.empty() ? ErrorKind::not_found : ErrorKind::invalid,
         "{} has {} unfinished transfer with the id '{}'; railyard transfers lists them",
         store.url(""), named.empty() ? "no" : "more than one", id);
  }
  const PendingVersion& transfer = named.front();
  TransferInfo info = describe(store, transfer);
  if (dry_run) return info;

  make_room_for_records(container);
  if (container.cancel(transfer)) {
    fail(ErrorKind::conflict,
         "the transfer {} has just been committed as '{}'; nothing was removed", transfer.id,
         transfer.name);
  }
  if (const auto launch = crew_of(store, transfer)) {
    abort_launch(store, *launch, container.cancellation_of(transfer), context);
  }
  // A lone saver that is still writing frees the rest when it notices.
  ignore_races([&] { container.discard(transfer); });
  keep_ballast(store, context);
  return info;
}

}  // namespace railyard
