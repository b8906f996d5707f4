#include "cluster/rendezvous.hpp"

#include <algorithm>
#include <set>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

constexpr int most_tries_to_join = 4;

struct Member {
  std::string node;
  std::string token;

  static void fields(auto& self, auto& codec) { codec(self.node, self.token); }
};

std::string record_key(const std::string& home, std::uint64_t number) {
  return fmt::format("{}{}/launch", home, number);
}

std::string member_key(const Muster& launch, std::uint32_t rank) {
  return fmt::format("{}members/{}/member", launch.folder(), rank);
}

std::optional<Muster> to_launch(Store& store, const std::string& home, std::uint64_t number,
                                const std::optional<std::string>& content) {
  if (!content) return std::nullopt;
  auto launch = decode<Muster>(*content, store.locate(home));
  if (launch.id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    fail_damaged(store.locate(record_key(home, number)), "its id is malformed");
  }
  launch.home = home;
  launch.number = number;
  return launch;
}

std::optional<Muster> read_launch(Store& store, const std::string& home, std::uint64_t number) {
  return to_launch(store, home, number, read_elected(store, record_key(home, number)));
}

Muster try_to_join(Store& store, const std::string& home, const std::string& layout,
                   const WorkerSetup& worker, const Context& context) {
  std::optional<Muster> launch = newest_launch(store, home);
  bool is_own =
      launch && !store.get(member_key(*launch, worker.rank)) && shows_life(store, *launch, context);
  const std::string member = encode(Member{worker.node, context.runtime.random_id()});
  for (;; is_own = true) {
    if (is_own && launch) {
      if (launch->layout != layout) return *launch;
      if (elect(store, member_key(*launch, worker.rank), member) == member) return *launch;
    }
    const std::uint64_t number = launch && still_stands(store, *launch) ? launch->number + 1 : 1;
    const Muster own{.id = context.runtime.random_id(), .layout = layout, .founder = worker.rank};
    launch = to_launch(store, home, number, elect(store, record_key(home, number), encode(own)));
  }
}

}  // namespace

std::string Muster::folder() const { return fmt::format("{}{}-{}/", home, number, id); }

std::string Muster::decision_key(std::string_view name) const {
  return fmt::format("{}{}-{}.{}/{}", home, number, id, name, name);
}

std::string Muster::result_key(std::string_view task) const {
  return railyard::result_key(folder(), task);
}

std::string result_key(std::string_view folder, std::string_view task) {
  return fmt::format("{}results/{}/result", folder, task);
}

std::optional<std::string> read_elected(Store& store, const std::string& key) {
  std::optional<std::string> content;
  get_checked(store, key,
              [&](const std::string& frame) { content = from_frame(frame, store.locate(key)); });
  return content;
}

std::optional<std::string> elect(Store& store, const std::string& key, std::string_view content) {
  if (store.create(key, to_frame(content))) return std::string(content);
  return read_elected(store, key);
}

std::optional<Muster> newest_launch(Store& store, const std::string& home,
                                    const std::function<bool(const Muster&)>& is_wanted) {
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

bool shows_life(Store& store, const Muster& launch, const Context& context) {
  const Instant began = context.runtime.now();
  const auto pulse = store.get(launch.pulse_key());
  for (Duration waited{}; waited < silence_of_the_dead; waited = context.runtime.now() - began) {
    context.runtime.sleep(std::clamp<Duration>(waited / 2, 20ms, 250ms), context.stop);
    const auto later = store.get(launch.pulse_key());
    if (later && later != pulse) return true;
    if (!still_stands(store, launch) || read_launch(store, launch.home, launch.number + 1)) break;
  }
  return false;
}

Muster join_launch(Store& store, const std::string& home, const std::string& layout,
                   const WorkerSetup& worker, const Context& context) {
  for (int tries = 1;; ++tries) {
    try {
      return try_to_join(store, home, layout, worker, context);
    } catch (const Error& error) {
      // Another worker may be removing an old launch, and with it the folders being written here.
      if (error.kind() != ErrorKind::not_found || tries == most_tries_to_join) throw;
    }
  }
}

bool still_stands(Store& store, const Muster& launch) {
  const auto found = read_launch(store, launch.home, launch.number);
  return found && found->id == launch.id;
}

std::vector<std::uint32_t> enlisted_ranks(Store& store, const Muster& launch) {
  std::vector<std::uint32_t> ranks;
  for (const std::string& folder : folders_in(store, launch.folder() + "members/")) {
    if (const auto rank = parse_unsigned(name_in_parent(folder))) {
      ranks.push_back(static_cast<std::uint32_t>(*rank));
    }
  }
  return ranks;
}

void read_members(Store& store, const Muster& launch, std::map<std::uint32_t, std::string>& nodes) {
  std::vector<std::uint32_t> ranks = enlisted_ranks(store, launch);
  std::erase_if(ranks, [&](std::uint32_t rank) { return nodes.contains(rank); });
  std::vector<std::optional<std::string>> members(ranks.size());
  parallel_for(ranks.size(), store.traits().width, [&](std::size_t index) {
    members[index] = read_elected(store, member_key(launch, ranks[index]));
  });
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    if (const auto& member = members[index]) {
      nodes[ranks[index]] = decode<Member>(*member, store.locate(launch.folder())).node;
    }
  }
}

void clear_away(Store& store, const Muster& launch) {
  // Removes the launch's folder first, then its record, then its decisions. A worker that finds the
  // folder gone can then still read why.
  const auto stage_of = [](std::string_view name) {
    if (name.find('.') != std::string_view::npos) return 2;
    return name.find('-') == std::string_view::npos ? 1 : 0;
  };
  const auto later = read_launch(store, launch.home, launch.number);
  const std::string own = fmt::format("{}-{}", launch.number, launch.id);
  const bool begun_anew = !later || later->id != launch.id;

  const std::vector<std::string> folders = folders_in(store, launch.home);
  for (const int stage : {0, 1, 2}) {
    for (const std::string& folder : folders) {
      const std::string_view name = name_in_parent(folder);
      const auto number = parse_unsigned(name.substr(0, name.find('-')));
      // Once the record has gone, another launch may reuse its number. A folder with no number was
      // left by a worker that was killed in put_if_absent().
      const bool doomed = begun_anew ? name.starts_with(own) : number <= launch.number;
      if (doomed && stage_of(name) == stage) despite_others([&] { remove_tree(store, folder); });
    }
  }
  if (store.traits().file_system) despite_others([&] { store.remove({launch.home}); });
}

void despite_others(const std::function<void()>& removal) {
  try {
    removal();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::conflict && error.kind() != ErrorKind::not_found) throw;
  }
}

void try_to(const Context& context, std::string_view what, const std::function<void()>& removal) {
  try {
    despite_others(removal);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) return;
    context.notify(fmt::format("could not {}: {}", what, error.what()));
  }
}

}  // namespace railyard
