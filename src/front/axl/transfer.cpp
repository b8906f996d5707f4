#include "front/axl/transfer.hpp"

#include <functional>
#include <thread>
#include <utility>

#include "base/log.hpp"
#include "front/axl/failure.hpp"
#include "front/axl/lock.hpp"
#include "railyard/text.hpp"

namespace railyard::axl {
namespace {

bool is_pending(const std::shared_future<void>& outcome) {
  return outcome.valid() && outcome.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void copy(const Setup& setup, const std::string& name, const State& state, const Monitor& monitor) {
  if (state.stage == Stage::finished) return;
  Progress totals;
  for (const FileList& file_list : state.files_of_ranks) {
    const Progress done =
        setup.client.copy_each(file_list, {.keep_attributes = state.keep_attributes}, monitor)
            .totals;
    totals.moved_bytes += done.moved_bytes;
    totals.skipped_bytes += done.skipped_bytes;
  }
  if (setup.debug) {
    log_stderr(fmt::format("transfer '{}' moved {} and found {} there already", name,
                           format_size(totals.moved_bytes), format_size(totals.skipped_bytes)));
  }
}

}  // namespace

Transfer::Transfer(Setup its_setup, Identity its_identity, State own, State recorded)
    : setup(std::move(its_setup)),
      identity(std::move(its_identity)),
      own_(std::move(own)),
      recorded_(std::move(recorded)) {
  if (own_.stage == Stage::created) own_.files_of_ranks.resize(1);
}

State Transfer::state() const {
  const Lock lock(mutex_);
  return own_;
}

Stage Transfer::stage() const {
  const Lock lock(mutex_);
  return own_.stage;
}

std::shared_future<void> Transfer::outcome() const {
  const Lock lock(mutex_);
  return outcome_;
}

bool Transfer::is_running() const { return is_pending(outcome()); }

void Transfer::require_undispatched() const {
  if (stage() == Stage::created) return;
  refuse("transfer '{}' was dispatched before; resume it, or free it and create another",
         identity.name);
}

void Transfer::require_started() const {
  const Lock lock(mutex_);
  if (own_.stage == Stage::created) {
    refuse("transfer '{}' has not started; dispatch it first", identity.name);
  }
  if (own_.stage == Stage::dispatched && !outcome_.valid()) {
    refuse("transfer '{}' was interrupted; resume or cancel it first", identity.name);
  }
  if (has_refused_dispatch_ && !outcome_.valid()) {
    refuse("transfer '{}' is an earlier one, from its state file; free it, and create another",
           identity.name);
  }
}

void Transfer::require_ended() const {
  if (stage() != Stage::dispatched) return;
  require_started();
  if (is_running()) refuse("transfer '{}' is running; wait for it or cancel it", identity.name);
}

void Transfer::add(const FileList& files) {
  const Lock lock(mutex_);
  FileList& file_list = own_.files_of_ranks.at(0);
  file_list.insert(file_list.end(), files.begin(), files.end());
}

void Transfer::note_refused_dispatch() {
  const Lock lock(mutex_);
  has_refused_dispatch_ = true;
}

void Transfer::start() {
  const Lock lock(mutex_);
  if (is_pending(outcome_)) return;
  if (own_.stage != Stage::finished) own_.stage = Stage::dispatched;
  monitor_ = {};
  std::packaged_task<void()> task(std::bind_front(copy, setup, identity.name, own_, monitor_));
  outcome_ = task.get_future();
  // Not joined: a signal handler may have to wait for it while the interrupted thread does too.
  std::thread(std::move(task)).detach();
}

void Transfer::wait() const {
  require_started();
  const std::shared_future<void> ending = outcome();
  if (ending.valid()) ending.wait();
  if (stage() == Stage::cancelled) refuse("transfer '{}' was cancelled", identity.name);
  if (ending.valid()) ending.get();
}

void Transfer::interrupt() {
  {
    const Lock lock(mutex_);
    monitor_.cancel();
  }
  if (const std::shared_future<void> ending = outcome(); ending.valid()) ending.wait();
}

void Transfer::cancel() {
  Stage before{};
  {
    const Lock lock(mutex_);
    if (own_.stage == Stage::created) return;
    before = std::exchange(own_.stage, Stage::cancelled);
  }
  interrupt();
  if (before == Stage::finished) return;
  for (const FileList& file_list : state().files_of_ranks)
    setup.client.copy_each(file_list, {.abandon = true});
}

void Transfer::record(Stage stage, std::vector<FileList> files_of_ranks) {
  const Lock lock(mutex_);
  if (identity.state_file.empty()) return;
  recorded_.stage = stage;
  if (!files_of_ranks.empty()) recorded_.files_of_ranks = std::move(files_of_ranks);
  write_state_file(identity.state_file, recorded_);
}

void Transfer::remove_record() {
  const Lock lock(mutex_);
  if (!identity.state_file.empty()) remove_state_file(identity.state_file);
}

}  // namespace railyard::axl
