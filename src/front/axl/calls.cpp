// Whatever can fail on one rank alone runs inside agree(). The state file goes through these steps:
//
//   1. Create writes it with no files, so that a bad path is found early.
//   2. Dispatch adds every rank's files before any of them makes a folder or sends a byte.
//   3. Wait marks it finished once all have succeeded; Cancel marks it once all have cleaned up.
//   4. Free removes it.

#include "front/axl/calls.hpp"

#include <algorithm>
#include <filesystem>

#include "front/axl/destinations.hpp"
#include "front/axl/failure.hpp"
#include "front/axl/files.hpp"
#include "front/axl/folders.hpp"
#include "front/axl/library.hpp"
#include "railyard/axl/axl.h"

namespace railyard::axl {
namespace {

using mpi::attempt;

int with_transfer(const Group& group, int id, const std::function<void(Transfer&)>& call) noexcept {
  return attempt([&] {
    std::shared_ptr<Transfer> transfer;
    agree(group, [&] { transfer = Library::current().find(id); });
    call(*transfer);
  });
}

// A non-collective call does not know the other ranks' stages, so it leaves a shared state file
// alone.
void record(const Group& group, Transfer& transfer, Stage stage,
            std::vector<FileList> files_of_ranks = {}) {
  if (transfer.identity.shared && !group.is_collective()) return;
  agree(group, [&] { transfer.record(stage, std::move(files_of_ranks)); });
}

// Divides the recorded file lists among the ranks. With as many ranks as before, each gets back the
// files that it added.
std::vector<std::string> split_among_ranks(const State& state, std::size_t ranks) {
  std::vector<std::string> pieces;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    State piece{state.synchronous, state.keep_attributes, state.stage};
    for (std::size_t index = rank; index < state.files_of_ranks.size(); index += ranks) {
      piece.files_of_ranks.push_back(state.files_of_ranks[index]);
    }
    pieces.push_back(encode(piece));
  }
  return pieces;
}

std::vector<FileList> gather_file_lists(const Group& group, const State& own) {
  std::vector<FileList> files_of_ranks;
  for (const std::string& piece : group.gather(encode(own))) {
    std::ranges::move(decode(piece, "of a rank").files_of_ranks,
                      std::back_inserter(files_of_ranks));
  }
  return files_of_ranks;
}

State first_state(const Setup& setup, int type, Transfer::Identity& identity) {
  const std::string& path = identity.state_file;
  const std::optional<State> found = path.empty() ? std::nullopt : read_state_file(path);
  if (!found && type == AXL_XFER_STATE_FILE) {
    refuse("there is no state file '{}' to take the type from; name another type", path);
  }
  identity.reloaded = found.has_value();
  State state = found.value_or(State{});
  if (type != AXL_XFER_STATE_FILE) state.synchronous = type == AXL_XFER_SYNC;
  if (state.stage == Stage::created) state.keep_attributes = setup.keep_attributes;
  return state;
}

std::shared_ptr<Transfer> make_transfer(const Group& group, int type, const char* name,
                                        const char* state_file) {
  std::optional<Setup> setup;
  Transfer::Identity identity{.name = name != nullptr ? name : "", .shared = group.is_collective()};
  State whole;
  std::vector<std::string> pieces;
  agree(group, [&] {
    setup = Library::current().setup();
    if (type <= AXL_XFER_NULL || type > AXL_XFER_STATE_FILE) {
      refuse("{} is no type of transfer; use one such as AXL_XFER_DEFAULT", type);
    }
    if (group.rank() != 0) return;
    if (state_file != nullptr && *state_file != '\0') {
      if (is_s3(state_file)) refuse("{} cannot be a state file; give a path", state_file);
      identity.state_file = std::filesystem::absolute(state_file);
    }
    whole = first_state(*setup, type, identity);
    pieces = split_among_ranks(whole, group.size());
  });

  State own = decode(group.scatter(pieces), "of rank 0");
  const auto transfer =
      std::make_shared<Transfer>(*setup, identity, std::move(own), std::move(whole));
  agree(group, [&] {
    if (!identity.reloaded) transfer->record(Stage::created);
  });
  return transfer;
}

void start(const Group& group, Transfer& transfer, bool resuming) {
  const State own = transfer.state();
  const bool has_files = !std::ranges::all_of(own.files_of_ranks, &FileList::empty);
  const bool all_new = group.all(own.stage == Stage::created);
  const bool all_empty = group.all(!has_files);
  const bool sees_all = group.is_collective() || !transfer.identity.shared;
  if (!resuming && own.stage == Stage::finished) transfer.note_refused_dispatch();
  agree(group, [&] {
    if (!resuming) transfer.require_undispatched();
    // The list of files died with the job that added them, so reporting success would be wrong.
    if (all_new && all_empty && (resuming || (sees_all && transfer.identity.reloaded))) {
      refuse("transfer '{}' has no files on record; add them again", transfer.identity.name);
    }
  });

  if (!group.all(own.stage == Stage::finished)) {
    if (all_new) refuse_shared_destinations(group, own.files_of_ranks);
    std::vector<FileList> files_of_ranks =
        all_new ? gather_file_lists(group, own) : std::vector<FileList>{};
    if (all_new && !transfer.identity.shared) files_of_ranks = own.files_of_ranks;
    record(group, transfer, Stage::dispatched, std::move(files_of_ranks));
    prepare_folders(group, own.files_of_ranks, transfer.setup.make_folders);
  }
  agree(group, [&] {
    transfer.start();
    if (own.synchronous) transfer.wait();
  });
}

}  // namespace

int init(const Group& group) noexcept {
  return attempt([&] {
    bool opened = false;
    try {
      agree(group, [&] {
        Library::current().open();
        opened = true;
      });
    } catch (const std::exception&) {
      if (opened) Library::current().close();
      throw;
    }
  });
}

int finalize(const Group& group) noexcept {
  return attempt([&] { agree(group, [] { Library::current().close(); }); });
}

int create(const Group& group, int type, const char* name, const char* state_file) noexcept {
  int id = -1;
  attempt([&] { id = Library::current().add(make_transfer(group, type, name, state_file)); });
  return id;
}

int add(const Group& group, int id, int count, const char* const* sources,
        const char* const* destinations) noexcept {
  return with_transfer(group, id, [&](Transfer& transfer) {
    FileList files;
    agree(group, [&] {
      transfer.require_undispatched();
      if (count < 0) refuse("cannot add {} files; give a count from 0", count);
      for (int index = 0; index < count; ++index) {
        if (!sources || !destinations || !sources[index] || !destinations[index]) {
          refuse("a source or a destination is NULL; give a path or s3://BUCKET/KEY");
        }
        std::ranges::move(
            expand_file_pairs(transfer.setup.client, sources[index], destinations[index]),
            std::back_inserter(files));
      }
    });
    transfer.add(files);
  });
}

int dispatch(const Group& group, int id) noexcept {
  return with_transfer(group, id, [&](Transfer& transfer) { start(group, transfer, false); });
}

int resume(const Group& group, int id) noexcept {
  return with_transfer(group, id, [&](Transfer& transfer) { start(group, transfer, true); });
}

int test(const Group& group, int id) noexcept {
  bool ended = false;
  with_transfer(group, id, [&](Transfer& transfer) {
    agree(group, [&] { transfer.require_started(); });
    ended = group.all(!transfer.is_running());
  });
  return ended ? AXL_SUCCESS : 1;
}

int wait(const Group& group, int id) noexcept {
  return with_transfer(group, id, [&](Transfer& transfer) {
    agree(group, [&] { transfer.wait(); });
    record(group, transfer, Stage::finished);
  });
}

int cancel(const Group& group, int id) noexcept {
  return with_transfer(group, id, [&](Transfer& transfer) {
    const bool none_started = group.all(transfer.stage() == Stage::created);
    agree(group, [&] { transfer.cancel(); });
    if (!none_started) record(group, transfer, Stage::cancelled);
  });
}

int release(const Group& group, int id) noexcept {
  return with_transfer(group, id, [&](Transfer& transfer) {
    agree(group, [&] { transfer.require_ended(); });
    agree(group, [&] { transfer.remove_record(); });
    Library::current().forget(id);
  });
}

int stop(const Group& group) noexcept {
  return attempt([&] {
    Library::Transfers transfers;
    // No state file is removed until every rank has cancelled its transfers.
    agree(group, [&] {
      transfers = Library::current().transfers();
      for (const auto& [id, transfer] : transfers) transfer->interrupt();
      for (const auto& [id, transfer] : transfers) transfer->cancel();
    });
    agree(group, [&] {
      for (const auto& [id, transfer] : transfers) {
        transfer->remove_record();
        Library::current().forget(id);
      }
    });
  });
}

}  // namespace railyard::axl
