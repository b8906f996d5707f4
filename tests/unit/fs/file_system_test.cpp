#include "railyard/file_system.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <random>
#include <thread>

#include "base/units.hpp"
#include "container/gc/prune.hpp"
#include "fs/errno_from.hpp"
#include "fs/internal.hpp"
#include "railyard/containers.hpp"
#include "store/engine.hpp"
#include "support/content.hpp"
#include "support/thread_job.hpp"

namespace railyard {
namespace {

namespace disk = std::filesystem;
using testing::ElementsAre;

std::string read_all(const File& file) {
  std::string bytes(file.status().bytes + 1, 'x');
  bytes.resize(file.read(0, bytes));
  return bytes;
}

void collect(const FileSystem& files, const std::string& folder, Files& all) {
  for (const auto& [name, status] : files.list(folder)) {
    const std::string path = folder + name;
    if (status.type == FileType::file) all[path] = read_all(files.open(path, O_RDONLY));
    if (status.type != FileType::folder) continue;
    all[path + '/'];
    collect(files, path + '/', all);
  }
}

Files all_in(const FileSystem& files) {
  Files all;
  collect(files, "", all);
  return all;
}

Files all_in(const std::string& folder) {
  Files all;
  for (const auto& entry : disk::recursive_directory_iterator(folder)) {
    const std::string path = entry.path().lexically_relative(folder);
    all[entry.is_directory() ? path + '/' : path] =
        entry.is_directory() ? "" : read_file(entry.path());
  }
  return all;
}

void put(const FileSystem& files, const std::string& path, std::string_view bytes) {
  const File file = files.open(path, O_WRONLY | O_CREAT | O_TRUNC);
  file.write(0, bytes);
  file.close();
}

class Mounts : public testing::Test {
 protected:
  [[nodiscard]] FileSystem connect(CommitPolicy commits = CommitPolicy::on_close,
                                   const std::string& version = "") const {
    return FileSystem(box, {.version = version, .commits = commits, .staging_bytes = 4 * mib},
                      home.settings(), [](std::string_view) {});
  }

  void prune_all() const {
    const Config config = parse_config(home.settings());
    ProgressCounters counters;
    EngineHandle engine(config, counters, {}, [](std::string_view) {});
    const auto store = engine.open(Location::parse(box));
    Container container(*store, engine.context());
    container.open();
    prune(container, beyond_newest_checkpoints(0), false);
  }

  [[nodiscard]] Files restored() const {
    const HomeFolder out;
    client.restore(box, out.path("out"));
    return all_in(out.path("out"));
  }

  HomeFolder home;
  std::string box = home.path("box");
  Client client{home.settings(), [](std::string_view) {}};
};
using MountsThreads = Mounts;

/// Applies the same random operations to a container and to a plain folder, and compares them.
class Twins {
 public:
  Twins(std::string folder, std::uint64_t seed) : folder_(std::move(folder)), random_(seed) {}
  Twins(const Twins&) = delete;
  ~Twins() { close_all(); }

  void close_all() {
    for (const auto& [file, descriptor] : std::exchange(open_, {})) {
      file.close();
      ::close(descriptor);
    }
  }

  void step(const FileSystem& files) {
    const std::string path = any_path();
    const std::string other = any_path();
    const std::string twin = folder_ + '/' + path;
    if (const auto status = files.status(path); status && status->type == FileType::file) {
      EXPECT_EQ(status->links, disk::hard_link_count(twin)) << path;
    } else if (status) {
      const auto is_folder = [](const disk::directory_entry& entry) {
        return entry.is_directory();
      };
      EXPECT_EQ(status->links,
                2 + std::ranges::count_if(disk::directory_iterator(twin), is_folder));
    }
    const auto alike = [&](int status, const std::function<void()>& action) {
      const int expected = status < 0 ? errno : 0;
      EXPECT_EQ(errno_from(action) == 0, expected == 0) << path << " " << other << " " << expected;
    };
    switch (random_() % (open_.empty() ? 7 : 15)) {
      case 0:
        return alike(::mkdir(twin.c_str(), 0755), [&] { files.make_folder(path); });
      case 1:
        return alike(::rename(twin.c_str(), (folder_ + '/' + other).c_str()),
                     [&] { files.rename(path, other); });
      case 2:
        return alike(::unlink(twin.c_str()), [&] { files.remove_file(path); });
      case 3:
        return alike(::rmdir(twin.c_str()), [&] { files.remove_folder(path); });
      case 4:
      case 5: {
        const int flags = O_RDWR | O_CREAT | (random_() % 4 == 0 ? O_TRUNC : 0);
        const int descriptor = ::open(twin.c_str(), flags, 0644);
        return alike(descriptor, [&] { open_.emplace_back(files.open(path, flags), descriptor); });
      }
      case 6:
        return alike(::link(twin.c_str(), (folder_ + '/' + other).c_str()),
                     [&] { files.make_hard_link(path, other); });
      default:
        return use_a_file();
    }
  }

 private:
  std::string any_path() {
    const std::array<std::string, 4> names{"a", "a.b", "a0", "b"};
    return (random_() % 2 == 0 ? "" : names.at(random_() % 2 * 3) + '/') + names.at(random_() % 4);
  }

  void use_a_file() {
    const auto chosen = open_.begin() + static_cast<std::ptrdiff_t>(random_() % open_.size());
    const auto& [file, descriptor] = *chosen;
    // Some offsets are chosen so that the range can cross the end of a chunk.
    const std::uint64_t offset =
        random_() % 200'000 + (random_() % 16 == 0 ? 4 * mib - 100'000 : 0);
    std::string bytes = noise(random_() % (random_() % 2 == 0 ? 100 : 150'000), random_());
    std::string expected = bytes;
    switch (random_() % 10) {
      case 0:
        ASSERT_EQ(::ftruncate(descriptor, static_cast<off_t>(offset)), 0);
        return file.truncate(offset);
      case 1:
        return file.sync();
      case 2:
        file.close();
        ::close(descriptor);
        open_.erase(chosen);
        return;
      case 3:
      case 4:
        expected.resize(
            ::pread(descriptor, expected.data(), expected.size(), static_cast<off_t>(offset)));
        bytes.resize(file.read(offset, bytes));
        EXPECT_TRUE(bytes == expected);
        EXPECT_EQ(file.status().bytes, ::lseek(descriptor, 0, SEEK_END));
        return;
      case 5:
      case 6: {
        const off_t end = ::lseek(descriptor, 0, SEEK_END);
        ASSERT_EQ(::pwrite(descriptor, bytes.data(), bytes.size(), end), bytes.size());
        EXPECT_EQ(file.append(bytes), end);
        return;
      }
      default:
        ASSERT_EQ(::pwrite(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset)),
                  bytes.size());
        return file.write(offset, bytes);
    }
  }

  std::string folder_;
  std::mt19937_64 random_;
  std::vector<std::pair<File, int>> open_;
};

TEST_F(Mounts, TwoTakingTurnsBehaveLikeAFolder) {
  const std::string model = home.path("model");
  home.write("model/b/a", noise(300'000));
  client.save(model, box);
  Twins twins(model, 7);
  for (const auto commits :
       {CommitPolicy::on_request, CommitPolicy::write_back, CommitPolicy::on_close}) {
    const std::array nodes{connect(commits), connect(commits)};
    for (std::size_t turn = 0; turn < 4; ++turn) {
      const FileSystem& files = nodes.at(turn % 2);
      std::ignore = files.list("");
      for (int step = 0; step < 120; ++step) twins.step(files);
      ASSERT_TRUE(all_in(files) == all_in(model)) << turn;
      if (turn == 2) prune_all();
      twins.close_all();
      files.commit();
    }
    ASSERT_TRUE(restored() == all_in(model));
  }
  EXPECT_EQ(client.verify(box).damage_count, 0);
  EXPECT_THAT(client.versions(box), testing::IsEmpty());
}

TEST_F(MountsThreads, NodesThatWriteOtherBytesOfOneFileAllKeepThem) {
  const std::string whole = noise(3000);
  for (const bool exists : {false, true}) {
    std::vector<File> files;
    for (int node = 0; node < 3; ++node)
      files.push_back(connect().open("shared", O_WRONLY | O_CREAT | O_TRUNC));
    std::vector<std::jthread> nodes;
    for (std::size_t node = 0; node < 3; ++node) {
      nodes.emplace_back([&, node] {
        for (std::size_t at = node; at < whole.size() - (exists ? 3 : 0); at += 3)
          files[node].write(at, whole.substr(at, 1));
        files[node].close();
      });
    }
    nodes.clear();
    EXPECT_TRUE(all_in(connect()) == (Files{{"shared", whole.substr(0, exists ? 2997 : 3000)}}));
  }
}

TEST_F(Mounts, AppendsOfSeveralNodesAreAllKeptWhole) {
  const std::string large = noise(9 * mib);
  for (const auto commits : {CommitPolicy::on_close, CommitPolicy::on_request}) {
    put(connect(), "log", "head ");
    const FileSystem here = connect(commits);
    const File own = here.open("log", O_RDWR);
    EXPECT_EQ(own.append(large), 5);
    own.append(" end");
    own.write(0, "H");
    const File other = connect().open("log", O_WRONLY);
    other.append("first ");
    other.close();
    const std::string expected = "Head first " + large + " end";
    EXPECT_TRUE(read_all(here.open("log", O_RDONLY)) == expected);
    here.commit();
    EXPECT_TRUE(restored().at("log") == expected);
  }
}

TEST_F(Mounts, AnAppendThatIsTakenBackLeavesNoZeros) {
  put(connect(), "log", "head ");
  const File own = connect().open("log", O_WRONLY);
  own.append("kept, lost");
  own.truncate(9);
  const File other = connect().open("log", O_WRONLY);
  other.append("first ");
  other.close();
  own.close();
  EXPECT_EQ(restored().at("log"), "head first kept");
}

TEST_F(MountsThreads, OfNodesThatRaceForANameOneWins) {
  const std::array nodes{connect(), connect(), connect()};
  using Call = std::function<void(const FileSystem&, const std::string& own, const std::string&)>;
  const std::array<std::pair<Call, int>, 6> races{
      {{[](auto& files, auto&, auto& name) { files.open(name, O_CREAT | O_EXCL).close(); }, EEXIST},
       {[](auto& files, auto&, auto& name) { files.make_folder(name); }, EEXIST},
       {[](auto& files, auto& own, auto& name) { files.make_hard_link(own, name); }, EEXIST},
       {[](auto& files, auto& own, auto& name) { files.rename(own, name, false); }, EEXIST},
       {[](auto& files, auto& own, auto&) { files.rename("prize", own); }, ENOENT},
       {[](auto& files, auto&, auto&) { files.remove_file("prize"); }, ENOENT}}};
  int round = 0;
  for (const auto& [call, refusal] : races) {
    const std::string name = std::to_string(++round);
    put(nodes[0], "prize", "prize");
    for (std::size_t node = 0; node < nodes.size(); ++node)
      put(nodes.at(node), fmt::format("{}-{}", name, node), "own");
    for (const FileSystem& node : nodes) std::ignore = node.list("");
    std::array<int, 3> codes{};
    std::vector<std::jthread> racers;
    for (std::size_t node = 0; node < nodes.size(); ++node) {
      racers.emplace_back([&, node, &call = call] {
        codes.at(node) =
            errno_from([&] { call(nodes.at(node), fmt::format("{}-{}", name, node), name); });
      });
    }
    racers.clear();
    EXPECT_THAT(codes, testing::UnorderedElementsAre(0, refusal, refusal)) << name;
  }
  for (const auto& [path, bytes] : all_in(connect())) EXPECT_EQ(path.find('~'), path.npos) << path;
}

TEST_F(Mounts, ARemovalThatAnotherNodeForestallsLosesNoWrites) {
  const FileSystem here = connect();
  put(here, "file", "1");
  const File file = here.open("file", O_WRONLY);
  connect().rename("file", "moved");
  EXPECT_EQ(errno_from([&] { here.remove_file("file"); }), ENOENT);
  file.append("2");
  file.close();
  EXPECT_EQ(restored(), (Files{{"moved", "12"}}));
}

TEST_F(Mounts, ANewVersionMayTakeOneNameOfAFile) {
  const FileSystem files = connect();
  put(files, "a", "edited");
  for (const char* name : {"b", "c"}) files.make_hard_link("a", name);
  home.write("source/a", "saved");
  client.save(home.path("source"), box);
  put(files, "c", "again");
  EXPECT_EQ(restored(), (Files{{"a", "saved"}, {"b", "again"}, {"c", "again"}}));
  EXPECT_EQ(files.status("a").value().links, 1);
  EXPECT_EQ(files.status("b").value().links, 2);
}

TEST_F(Mounts, AGuardedCommitFailsIfAnotherGetsInBetween) {
  put(connect(), "file", "--");
  const std::array nodes{connect(CommitPolicy::on_request), connect(CommitPolicy::on_request)};
  const std::array files{nodes[0].open("file", O_RDWR), nodes[1].open("file", O_RDWR)};
  for (const File& file : files) internal::commit_only_if_unchanged(file);
  files[1].write(1, "b");
  for (const char* bytes : {"a", "A"}) {
    put(connect(), "other", bytes);
    files[0].write(0, bytes);
    nodes[0].commit();
    EXPECT_EQ(errno_from([&] { nodes[1].commit(); }), ESTALE);
  }
  EXPECT_EQ(restored().at("file"), "A-");
}

TEST_F(MountsThreads, ReadsAndWritesPastItsStagingSpaceFromManyThreads) {
  const FileSystem files = connect();
  const std::string whole = noise(10 * mib);
  std::vector<std::jthread> threads;
  for (const std::string name : {"one", "two"}) {
    threads.emplace_back([&, name] {
      const File file = files.open(name, O_RDWR | O_CREAT);
      for (std::size_t at = 0; at < whole.size(); at += 300'000)
        file.append(std::string_view(whole).substr(at, 300'000));
      EXPECT_TRUE(read_all(file) == whole);
      file.close();
    });
  }
  threads.clear();
  EXPECT_TRUE(restored() == (Files{{"one", whole}, {"two", whole}}));
}

TEST_F(Mounts, AFileStaysAsOfItsLastCommitWhateverOthersCommit) {
  {
    const FileSystem files = connect();
    put(files, "state", "old");
    const File half = files.open("state", O_WRONLY | O_TRUNC);
    half.write(0, noise(5 * mib));
    put(files, "log", "line");
    EXPECT_TRUE(all_in(connect()) == (Files{{"log", "line"}, {"state", "old"}}));
  }
  const Files before = all_in(connect());
  put(connect(CommitPolicy::on_request), "never", "kept");
  EXPECT_TRUE(all_in(connect()) == before);
}

TEST_F(Mounts, WritesFollowARenameOnAnotherNodeAndAreNeverLostInSilence) {
  const FileSystem here = connect();
  const FileSystem there = connect();
  here.make_folder("in");
  put(here, "in/moved", "1");
  put(here, "removed", "1");
  const File moved = here.open("in/moved", O_WRONLY);
  const File removed = here.open("removed", O_WRONLY);
  const FileSystem later = connect(CommitPolicy::on_request);
  const File fresh = later.open("clash", O_WRONLY | O_CREAT);
  there.rename("in", "out");
  there.remove_file("removed");
  there.make_folder("clash");
  for (const File& file : {moved, removed, fresh}) file.append("2");
  moved.close();
  later.commit();
  EXPECT_EQ(errno_from([&] { removed.sync(); }), ESTALE);
  EXPECT_EQ(errno_from([&] { removed.close(); }), ESTALE);
  const Files all = all_in(there);
  EXPECT_EQ(all.at("out/moved"), "12");
  EXPECT_EQ(all.lower_bound("clash~")->second, "2");
}

TEST_F(Mounts, AnOpenFileThatAnotherNodeRenamesStaysOneFile) {
  const FileSystem here = connect();
  here.make_folder("in");
  const File first = here.open("in/log", O_WRONLY | O_CREAT);
  first.append("1");
  first.sync();
  first.append("2");
  connect().rename("in", "out");
  const File second = here.open("out/log", O_RDWR);
  EXPECT_EQ(read_all(second), "12");
  second.append("3");
  second.close();
  first.append("4");
  first.close();
  EXPECT_EQ(all_in(connect()).at("out/log"), "1234");
}

TEST_F(Mounts, AContainerThatTookAnothersPlaceIsNoDamage) {
  put(connect(), "file", "old");
  const FileSystem reader(box, {.read_only = true}, home.settings());
  Containers(client).destroy(box);
  const FileSystem successor = connect();
  for (int commit = 0; commit < 10; ++commit) put(successor, "file", "new");
  EXPECT_EQ(errno_from([&] { read_all(reader.open("file", O_RDONLY)); }), ESTALE);
}

TEST_F(Mounts, ASaveSetsTheEditsThatItDisplacesAsideAndAPruneFreesWhatNothingNeeds) {
  {
    const FileSystem files = connect();
    put(files, "file", noise(mib, 1));
    put(files, "file", "edited");
    files.set_attribute("file", "user.note", "text");
  }
  home.write("source/file", "saved");
  client.save(home.path("source"), box, {.name = "v"});
  EXPECT_TRUE(all_in(connect()) == (Files{{"file", "saved"}}));
  prune_all();
  const FileSystem old = connect(CommitPolicy::on_close, "edit-2");
  EXPECT_TRUE(all_in(old) == (Files{{"file", "edited"}}));
  EXPECT_THAT(old.attributes("file"), ElementsAre(std::pair("user.note", "text")));
  EXPECT_EQ(errno_from([&] { old.remove_file("file"); }), EROFS);
  std::uint64_t bytes = 0;
  for (const auto& [path, content] : all_in(box + "/.railyard/data")) bytes += content.size();
  EXPECT_LT(bytes, 10'000);
}

TEST_F(Mounts, LendsStagingAndMapsWhatIsStored) {
  const File file = connect().open("file", O_RDWR | O_CREAT);
  file.write(0, "head");
  const internal::WriteLease lease = internal::acquire(file, 4);
  ASSERT_EQ(
      ::pwrite(lease.staging_descriptor, "tail!", 5, static_cast<off_t>(lease.staging_offset)), 5);
  internal::release(file, lease, 4);
  EXPECT_EQ(internal::map_of(file, 0, 4096).bytes, 0);
  file.sync();
  const internal::ExtentMap map = internal::map_of(file, 2, 4096);
  std::string bytes(map.bytes, 'x');
  internal::MapReader(box, home.settings()).open(map.text).read(2, bytes);
  EXPECT_EQ(bytes, "adtail");
}

TEST_F(Mounts, WorksOnInAForkedChild) {
  const FileSystem files = connect();
  put(files, "file", "parent");
  const File file = files.open("file", O_RDWR);
  const File fresh = files.open("fresh", O_RDWR | O_CREAT | O_EXCL);
  const pid_t child = ::fork();
  if (child == 0) {
    ::_exit(errno_from([&] {
      file.append(read_all(file));
      file.close();
      fresh.write(0, "child");
      fresh.close();
    }));
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  fresh.write(5, "parent");
  fresh.close();
  EXPECT_TRUE(all_in(files) == (Files{{"file", "parentparent"}, {"fresh", "childparent"}}));
}

TEST_F(Mounts, AFileThatGoesUnclosedIsCommittedUnlessCommitsAreOnRequest) {
  connect().open("kept", O_WRONLY | O_CREAT).write(0, "kept");
  connect(CommitPolicy::on_request).open("unasked", O_WRONLY | O_CREAT).write(0, "unasked");
  EXPECT_EQ(restored(), (Files{{"kept", "kept"}}));
}

TEST_F(Mounts, WriteBackCommitsAFileAsItWasClosed) {
  const FileSystem files = connect(CommitPolicy::write_back);
  put(files, "emptied", "closed");
  put(files, "overwritten", "closed");
  const File emptied = files.open("emptied", O_WRONLY | O_TRUNC);
  const File overwritten = files.open("overwritten", O_WRONLY);
  overwritten.write(0, "half");
  put(files, "last", "1");
  const FileSystem other = connect();
  while (other.status("last").value_or(Status{}).bytes == 0) std::this_thread::sleep_for(10ms);
  EXPECT_TRUE(all_in(other) ==
              (Files{{"emptied", "closed"}, {"last", "1"}, {"overwritten", "closed"}}));
}

}  // namespace
}  // namespace railyard
