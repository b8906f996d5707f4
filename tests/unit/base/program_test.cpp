#include "base/program.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>

#include <csignal>

#include "base/descriptor.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Optional;

std::string run(std::string_view command, const ProgramLimits& limits = {}) {
  return run_program(command, {{"PATH", "/usr/bin:/bin"}}, "the program", limits);
}

std::string failure_of(std::string_view command, const ProgramLimits& limits = {}) {
  return refusal([&] { run(command, limits); }, ErrorKind::failed);
}

TEST(Program, CommandsSplitAsInAShell) {
  EXPECT_THAT(split_command(R"( "/my tools/get"  a\ b '' 'c\'d "e\"f\g" )"),
              Optional(ElementsAre("/my tools/get", "a b", "", R"(c\d)", R"(e"f\g)")));
  EXPECT_EQ(split_command("get 'open"), std::nullopt);
}

TEST(Program, NoShellReadsTheCommand) {
  EXPECT_EQ(run("echo $PATH * ; `id` > x"), "$PATH * ; `id` > x\n");
}

TEST(Program, GetsTheGivenEnvironmentAndNoOtherDescriptors) {
  EXPECT_EQ(run("env"), "PATH=/usr/bin:/bin\n");
  const Descriptor inheritable(::open("/dev/null", O_RDONLY));
  EXPECT_EQ(run("ls /proc/self/fd"), "0\n1\n2\n3\n") << "3 is the listing's own";
  EXPECT_EQ(run("cat"), "");
}

TEST(Program, FailuresQuoteNeitherTheCommandNorItsOutput) {
  EXPECT_THAT(failure_of("sh -c 'echo hunter2; echo hunter2 >&2; exit 3'"),
              AllOf(HasSubstr("the program ended with status 3"), Not(HasSubstr("hunter2"))));
  EXPECT_THAT(failure_of("KEY=hunter2 get"),
              AllOf(HasSubstr("No such file"), Not(HasSubstr("hunter2"))));
}

TEST(Program, TimeAndOutputAreBounded) {
  EXPECT_THAT(failure_of("sleep 600", {.time = 20ms}), HasSubstr("did not finish"));
  EXPECT_THAT(failure_of("yes"), HasSubstr("more than 1.0 MiB"));
}

TEST(Program, DoesNotWaitForAnAgentThatKeepsThePipeOpen) {
  const pid_t agent = std::stoi(run("sh -c 'sleep 600 & echo $!'", {.time = 20s}));
  EXPECT_EQ(::kill(agent, SIGKILL), 0);
}

TEST(Program, WorksInAHostThatIgnoresItsChildren) {
  const auto before = std::signal(SIGCHLD, SIG_IGN);
  EXPECT_EQ(run("echo done"), "done\n");
  EXPECT_EQ(std::signal(SIGCHLD, before), SIG_IGN);
}

}  // namespace
}  // namespace railyard
