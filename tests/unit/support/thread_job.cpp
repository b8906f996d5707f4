#include "support/thread_job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <sstream>
#include <thread>

#include "railyard/error.hpp"
#include "support/content.hpp"

namespace railyard {
namespace {

namespace disk = std::filesystem;

struct Mailboxes {
  std::mutex mutex;
  std::condition_variable arrived;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::deque<std::string>> boxes;
};

class ThreadGroup final : public Group {
 public:
  ThreadGroup(Mailboxes& mail, Mailboxes* second_mail, std::uint32_t rank, std::uint32_t size)
      : mail_(mail), second_mail_(second_mail), rank_(rank), size_(size) {}

  std::shared_ptr<Group> duplicate() override {
    if (second_mail_ == nullptr) return nullptr;
    return std::make_shared<ThreadGroup>(*second_mail_, nullptr, rank_, size_);
  }

  [[nodiscard]] std::uint32_t rank() const override { return rank_; }
  [[nodiscard]] std::uint32_t size() const override { return size_; }

  // As strict as MPI may be: a send ends only once it has been received.
  void exchange(std::span<const Outgoing> outgoing, std::span<const Incoming> incoming) override {
    std::unique_lock lock(mail_.mutex);
    for (const auto& [to, bytes] : outgoing) {
      EXPECT_TRUE(to != rank_ && !bytes.empty());
      mail_.boxes[{rank_, to}].emplace_back(bytes.data(), bytes.size());
    }
    mail_.arrived.notify_all();
    const auto await = [&](const auto& condition) {
      if (!mail_.arrived.wait_for(lock, std::chrono::minutes(2), condition))
        throw std::logic_error("deadlock");
    };
    for (const Incoming& message : incoming) {
      auto& box = mail_.boxes[{message.from, rank_}];
      await([&] { return !box.empty(); });
      EXPECT_EQ(box.front().size(), message.bytes.size());
      box.front().copy(message.bytes.data(), message.bytes.size());
      box.pop_front();
      mail_.arrived.notify_all();
    }
    for (const Outgoing& message : outgoing)
      await([&] { return mail_.boxes[{rank_, message.to}].empty(); });
  }

 private:
  Mailboxes& mail_;
  Mailboxes* second_mail_;
  std::uint32_t rank_;
  std::uint32_t size_;
};

void on_threads(std::size_t count, const std::function<void(std::uint32_t)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::uint32_t number = 0; number < count; ++number) {
    threads.emplace_back([&, number] {
      try {
        body(number);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "number " << number << ": " << error.what();
      }
    });
  }
}

}  // namespace

void on_ranks(std::uint32_t count, const std::function<void(std::shared_ptr<Group>)>& body,
              bool allows_threads) {
  Mailboxes mail;
  Mailboxes second_mail;
  on_threads(count, [&](std::uint32_t rank) {
    body(std::make_shared<ThreadGroup>(mail, allows_threads ? &second_mail : nullptr, rank, count));
  });
}

bool Cluster::Rank::write(const std::string& name, const Files& files, Purpose purpose) const {
  job.start_output(name, purpose);
  for (const auto& [path, bytes] : files)
    std::ofstream(job.route(cluster.prefix() + '/' + path)) << bytes;
  return job.complete_output();
}

Files Cluster::Rank::read(const Files& wanted) const {
  if (!job.have_restart()) return {};
  Files files{{"", job.start_restart()}};
  for (const auto& [path, bytes] : wanted) {
    if (!path.empty()) files[path] = read_file(job.route(cluster.prefix() + '/' + path));
  }
  job.complete_restart();
  return files;
}

Cluster::Cluster(Redundancy redundancy) {
  options.prefix = prefix();
  options.flush_every = 0;
  options.levels.front().redundancy = redundancy;
}

Client::NoticeHandler Cluster::listener() {
  return [this](std::string_view line) {
    const std::lock_guard lock(mutex_);
    notices_.append(line).append("\n");
  };
}

void Cluster::run(const std::string& nodes, const Program& program) {
  on_ranks(
      static_cast<std::uint32_t>(nodes.size()),
      [&](const std::shared_ptr<Group>& group) {
        const std::uint32_t rank = group->rank();
        CheckpointOptions own = options;
        for (CacheLevel& level : own.levels) level.cache = cache_of(nodes[rank]);
        const Settings settings =
            home_.settings({{"RAILYARD_NODE", {nodes[rank]}},
                            {"RAILYARD_START_AFRESH", start_afresh ? "1" : "0"}});
        Checkpointer job(own, group, settings, listener());
        program({rank, job, *this});
      },
      allows_threads);
}

std::vector<Scavenging> Cluster::scavenge(const std::string& nodes, const ScavengeOptions& how) {
  std::vector<Scavenging> results(nodes.size());
  on_threads(nodes.size(), [&](std::uint32_t number) {
    const Client client(home_.settings({{"RAILYARD_WAIT", wait}}), listener());
    results[number] = client.scavenge(cache_of(nodes[number]), prefix(), how);
  });
  return results;
}

std::string Cluster::cache_of(char node) const {
  return home_.path(
      fmt::format("cache-{}", shares_cache_of.contains(node) ? shares_cache_of.at(node) : node));
}

void Cluster::wipe(const std::string& nodes) const {
  for (const char node : nodes) disk::remove_all(cache_of(node));
}

std::vector<std::string> Cluster::find(const std::string& folder, const std::string& name) {
  std::vector<std::string> paths;
  for (const auto& entry : disk::recursive_directory_iterator(folder)) {
    if (entry.path().filename() == name) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<std::string> Cluster::versions() const {
  std::vector<std::string> names;
  if (!disk::exists(prefix() + "/.railyard/log")) return names;
  for (const Version& version : Client(home_.settings()).versions(prefix()))
    names.push_back(version.name);
  return names;
}

Files Cluster::restored(const std::string& name) const {
  const HomeFolder out;
  Client(home_.settings()).restore(prefix(), out.path("out"), {.name = name});
  Files files;
  for (const auto& entry : disk::recursive_directory_iterator(out.path("out"))) {
    if (entry.is_regular_file())
      files[entry.path().lexically_relative(out.path("out"))] = read_file(entry.path());
  }
  return files;
}

std::string Cluster::notices() const {
  const std::lock_guard lock(mutex_);
  return notices_;
}

std::string read_file(const std::string& path) {
  const std::ifstream file(path);
  EXPECT_TRUE(file) << path;
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

void flip_a_byte(const std::string& path) {
  std::string bytes = read_file(path);
  bytes.at(bytes.size() / 2) ^= 1;
  std::ofstream(path) << bytes;
}

Files files_of(std::uint32_t rank, std::uint64_t seed) {
  if (rank == 4) return {};
  return {{fmt::format("step/{}/state", rank),
           noise(rank == 1 ? 2'500'003 : 70'001 * (rank + 1), 100 * seed + rank)},
          {fmt::format("step/{}/empty", rank), ""},
          {fmt::format("step/log-{}", rank), noise(17, 100 * seed + rank + 50)}};
}

Files all_files(std::uint32_t ranks, std::uint64_t seed) {
  Files all;
  for (std::uint32_t rank = 0; rank < ranks; ++rank) all.merge(files_of(rank, seed));
  return all;
}

}  // namespace railyard
