#include "cluster/rendezvous.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <set>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "io/parallel.hpp"
#include "store/atomicity_test.hpp"

namespace railyard {
namespace {

constexpr int max_tries_to_join = 4;
constexpr std::uint64_t numbers_in_a_subfolder = 256;
constexpr std::string_view subfolder_prefix = "from-";
constexpr std::string_view record_name = "launch";
constexpr Duration time_between_waves = 200ms;
// Starts the atomicity_proof of a launch that is refused. An encoded Refusal follows.
constexpr std::string_view refusal_mark = "refused ";
constexpr Duration refusal_lifetime = std::chrono::minutes(1);

struct Member {
  std::string node;
  std::string token;

  static void fields(auto& self, auto& codec) { codec(self.node, self.token); }
};

struct Refusal {
  std::string message;
  std::int64_t time_ns = 0;

  static void fields(auto& self, auto& codec) { codec(self.message, self.time_ns); }
};

std::string record_key(const std::string& home, std::uint64_t number) {
  return fmt::format("{}{}/{}", home, number, record_name);
}

std::string member_key(const Rendezvous& launch, std::uint32_t rank) {
  return fmt::format("{}members/{}{}/member", launch.folder(), subfolder_for(rank), rank);
}

std::optional<Rendezvous> to_launch(Store& store, const std::string& home, std::uint64_t number,
                                    const std::optional<std::string>& content) {
  if (!content) return std::nullopt;
  auto launch = decode<Rendezvous>(*content, store.url(home));
  if (launch.id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    fail_damaged(store.url(record_key(home, number)), "its id is malformed");
  }
  launch.home = home;
  launch.number = number;
  return launch;
}

std::optional<Rendezvous> read_launch(Store& store, const std::string& home, std::uint64_t number) {
  return to_launch(store, home, number, read_framed(store, record_key(home, number)));
}

// Gives lower ranks time to create the launch. Rank 0 does not wait, and each doubling of the rank
// waits longer, so that few workers try even if the first ones never come.
std::optional<Rendezvous> await_launch(Store& store, const std::string& home, std::uint64_t number,
                                       std::uint32_t rank, const Context& context) {
  const Duration max_wait = std::bit_width(rank) * time_between_waves;
  const Instant began = context.runtime.now();
  for (Duration waited{}; waited < max_wait; waited = context.runtime.now() - began) {
    context.runtime.sleep(std::clamp<Duration>(waited / 2, 10ms, 250ms), context.stop);
    if (auto launch = read_launch(store, home, number)) return launch;
  }
  return std::nullopt;
}

std::optional<Refusal> refusal_of(Store& store, const Rendezvous& launch) {
  const std::string_view proof = launch.atomicity_proof;
  if (!proof.starts_with(refusal_mark)) return std::nullopt;
  return decode<Refusal>(proof.substr(refusal_mark.size()), store.url(launch.home));
}

// A flawed store passes the test now and then, so one failure must refuse all workers. It replaces
// the launch's record, which also ends a launch that a luckier worker has created.
std::string prove_or_refuse(Store& store, const std::string& home, std::uint64_t number,
                            const Context& context) {
  AtomicityTest* const test = store.atomicity_test();
  try {
    return test != nullptr ? test->prove() : "";
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    const Refusal refusal{error.what(), context.runtime.wall_time_ns()};
    const Rendezvous refused{.id = context.runtime.random_id(),
                             .atomicity_proof = std::string(refusal_mark) + encode(refusal)};
    best_effort(context, "tell the other workers",
                [&] { store.put_unsynced(record_key(home, number), to_frame(encode(refused))); });
    throw;
  }
}

// Whether a launch that was there before this worker came is the one that it belongs to.
bool is_current(Store& store, const Rendezvous& launch, std::uint32_t rank,
                const Context& context) {
  // A refused launch has no heartbeat, since all its workers exit at once.
  if (const auto refusal = refusal_of(store, launch)) {
    const Duration now(context.runtime.wall_time_ns());
    const Duration then(refusal->time_ns);
    return then > now - refusal_lifetime && then < now + refusal_lifetime;
  }
  return !store.get(member_key(launch, rank)) && has_heartbeat(store, launch, context);
}

Rendezvous try_to_join(Store& store, const std::string& home, const std::string& command_signature,
                       const WorkerSetup& worker, const Context& context) {
  AtomicityTest* const test = store.atomicity_test();
  std::optional<Rendezvous> launch = newest_launch(store, home);
  bool is_own = launch && is_current(store, *launch, worker.rank, context);
  const std::string member = encode(Member{worker.node, context.runtime.random_id()});
  for (;; is_own = true) {
    if (is_own && launch) {
      if (const auto refusal = refusal_of(store, *launch))
        throw_error(ErrorKind::unsupported, refusal->message);
      // Rank 0 has begun a test of its own, whose failure must count too.
      if (test != nullptr && worker.rank != 0) test->accept(launch->atomicity_proof);
      prove_or_refuse(store, home, launch->number, context);
      if (launch->command_signature != command_signature) return *launch;
      if (put_if_absent(store, member_key(*launch, worker.rank), member) == member) return *launch;
    }
    const std::uint64_t number = launch && launch_exists(store, *launch) ? launch->number + 1 : 1;
    launch =
        test != nullptr ? await_launch(store, home, number, worker.rank, context) : std::nullopt;
    if (launch) continue;
    const Rendezvous own{.id = context.runtime.random_id(),
                         .command_signature = command_signature,
                         .creator = worker.rank,
                         .atomicity_proof = prove_or_refuse(store, home, number, context)};
    launch =
        to_launch(store, home, number, put_if_absent(store, record_key(home, number), encode(own)));
  }
}

// The folders of a launch and of all earlier ones, by what they hold.
struct LaunchFolders {
  std::vector<std::string> work;
  std::vector<std::string> records;
  std::vector<std::string> decisions;
};

LaunchFolders folders_to_remove(Store& store, const Rendezvous& launch) {
  std::vector<std::string> folders;
  bool exists = false;
  run_together(store, {[&] { exists = launch_exists(store, launch); },
                       [&] { folders = folders_in(store, launch.home); }});
  const std::string own = fmt::format("{}-{}", launch.number, launch.id);
  LaunchFolders found;
  for (const std::string& folder : folders) {
    const std::string_view name = name_in_parent(folder);
    // Once the record has gone, another launch may reuse its number. A folder with no number was
    // left by a worker that was killed in put_if_absent().
    const auto number = parse_unsigned(name.substr(0, name.find('-')));
    if (exists ? number > launch.number : !name.starts_with(own)) continue;
    if (name.find('.') != std::string_view::npos) {
      found.decisions.push_back(folder);
    } else {
      (parse_unsigned(name) ? found.records : found.work).push_back(folder);
    }
  }
  return found;
}

// The folder of a record or a decision holds one key. Only in a file system can it hold temporary
// files too, so elsewhere it need not be listed.
void remove_key_folder(Store& store, const std::string& folder) {
  if (store.traits().file_system) return remove_tree(store, folder);
  const std::string_view name = name_in_parent(folder);
  const std::size_t dot = name.find('.');
  const std::string_view key = dot == std::string_view::npos ? record_name : name.substr(dot + 1);
  store.remove({folder + std::string(key), folder});
}

}  // namespace

std::string subfolder_for(std::uint64_t number) {
  const std::uint64_t first = number - number % numbers_in_a_subfolder;
  return first == 0 ? "" : fmt::format("{}{}/", subfolder_prefix, first);
}

std::string Rendezvous::folder() const { return fmt::format("{}{}-{}/", home, number, id); }

std::string Rendezvous::decision_key(std::string_view name) const {
  return fmt::format("{}{}-{}.{}/{}", home, number, id, name, name);
}

std::string Rendezvous::result_key(std::string_view task) const {
  return railyard::result_key(folder(), task);
}

std::string result_key(std::string_view folder, std::string_view task) {
  return fmt::format("{}results/{}/result", folder, task);
}

std::optional<std::string> read_framed(Store& store, const std::string& key) {
  std::optional<std::string> content;
  get_checked(store, key,
              [&](const std::string& frame) { content = from_frame(frame, store.url(key)); });
  return content;
}

std::optional<std::string> put_if_absent(Store& store, const std::string& key,
                                         std::string_view content) {
  if (store.create(key, to_frame(content))) return std::string(content);
  return read_framed(store, key);
}

std::optional<Rendezvous> newest_launch(Store& store, const std::string& home,
                                        const std::function<bool(const Rendezvous&)>& is_wanted) {
  std::set<std::uint64_t, std::greater<>> numbers;
  for (const std::string& folder : folders_in(store, home)) {
    if (const auto number = parse_unsigned(name_in_parent(folder))) numbers.insert(*number);
  }
  for (const std::uint64_t number : numbers) {
    auto launch = read_launch(store, home, number);
    if (!is_wanted || (launch && is_wanted(*launch))) return launch;
  }
  return std::nullopt;
}

bool has_heartbeat(Store& store, const Rendezvous& launch, const Context& context) {
  const Instant began = context.runtime.now();
  const auto heartbeat = store.get(launch.heartbeat_key());
  for (Duration waited{}; waited < heartbeat_timeout; waited = context.runtime.now() - began) {
    context.runtime.sleep(std::clamp<Duration>(waited / 2, 20ms, 250ms), context.stop);
    const auto later = store.get(launch.heartbeat_key());
    if (later && later != heartbeat) return true;
    if (!launch_exists(store, launch) || read_launch(store, launch.home, launch.number + 1)) break;
  }
  return false;
}

Rendezvous join_launch(Store& store, const std::string& home, const std::string& command_signature,
                       const WorkerSetup& worker, const Context& context) {
  // The first 256 ranks go at once, and the others in waves that double, so that most find the
  // launch's record there and do not race to write it.
  const std::uint64_t waves = std::bit_width(worker.rank / numbers_in_a_subfolder);
  if (waves > 0) context.runtime.sleep(waves * time_between_waves, context.stop);
  AtomicityTest* const test = store.atomicity_test();
  const auto preparation = test != nullptr ? test->prepare(worker.rank == 0) : nullptr;
  for (int tries = 1;; ++tries) {
    try {
      return try_to_join(store, home, command_signature, worker, context);
    } catch (const Error& error) {
      // Another worker may be removing an old launch, and with it the folders being written here.
      if (error.kind() != ErrorKind::not_found || tries == max_tries_to_join) throw;
    }
  }
}

bool launch_exists(Store& store, const Rendezvous& launch) {
  const auto found = read_launch(store, launch.home, launch.number);
  return found && found->id == launch.id;
}

std::vector<std::uint32_t> joined_ranks(Store& store, const Rendezvous& launch) {
  std::vector<std::uint32_t> ranks;
  std::mutex mutex;
  const std::function<void(const std::string&)> add_ranks_in = [&](const std::string& parent) {
    const std::vector<std::string> folders = folders_in(store, parent);
    std::vector<std::string> subfolders;
    for (const std::lock_guard lock(mutex); const std::string& folder : folders) {
      const std::string_view name = name_in_parent(folder);
      if (const auto rank = parse_unsigned(name))
        ranks.push_back(static_cast<std::uint32_t>(*rank));
      if (name.starts_with(subfolder_prefix)) subfolders.push_back(folder);
    }
    parallel_for(subfolders.size(), store.traits().concurrency,
                 [&](std::size_t index) { add_ranks_in(subfolders[index]); });
  };
  add_ranks_in(launch.folder() + "members/");
  return ranks;
}

void read_members(Store& store, const Rendezvous& launch,
                  std::map<std::uint32_t, std::string>& nodes) {
  std::vector<std::uint32_t> ranks = joined_ranks(store, launch);
  std::erase_if(ranks, [&](std::uint32_t rank) { return nodes.contains(rank); });
  std::vector<std::optional<std::string>> members(ranks.size());
  parallel_for(ranks.size(), store.traits().concurrency, [&](std::size_t index) {
    members[index] = read_framed(store, member_key(launch, ranks[index]));
  });
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    if (const auto& member = members[index]) {
      nodes[ranks[index]] = decode<Member>(*member, store.url(launch.folder())).node;
    }
  }
}

void remove_launch(Store& store, const Rendezvous& launch, const std::function<void()>& clean_up) {
  const auto remove_each = [&](const std::vector<std::string>& folders, const auto& remove) {
    parallel_for(folders.size(), store.traits().concurrency,
                 [&](std::size_t index) { ignore_races([&] { remove(store, folders[index]); }); });
  };
  // Removes the launch's folder first, then its record, then its decisions. A worker that finds the
  // folder gone can then still read why.
  LaunchFolders folders;
  run_together(store, {clean_up, [&] {
                         folders = folders_to_remove(store, launch);
                         remove_each(folders.work, [](Store& from, const auto& folder) {
                           remove_tree(from, folder);
                         });
                       }});
  remove_each(folders.records, remove_key_folder);
  remove_each(folders.decisions, remove_key_folder);
  if (store.traits().file_system) ignore_races([&] { store.remove({launch.home}); });
}

void ignore_races(const std::function<void()>& removal) {
  try {
    removal();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::conflict && error.kind() != ErrorKind::not_found) throw;
  }
}

void best_effort(const Context& context, std::string_view what,
                 const std::function<void()>& removal) {
  try {
    ignore_races(removal);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) return;
    context.notify(fmt::format("could not {}: {}", what, error.what()));
  }
}

}  // namespace railyard
