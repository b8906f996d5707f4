#include "store/s3/credentials.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "support/home_folder.hpp"
#include "support/refusal.hpp"

namespace railyard::s3 {
namespace {

using testing::AllOf;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pointee;

constexpr Duration noon = 1'893'499'200s;  // 2030-01-01T12:00:00Z
// No test here sends a request. This address cannot be parsed, in case one comes to.
constexpr const char* nowhere = "nowhere";

class HandClock final : public Runtime {
 public:
  [[nodiscard]] Instant now() const override { return Instant(Duration(time_ns_)); }
  [[nodiscard]] std::int64_t wall_time_ns() const override { return time_ns_; }
  std::uint64_t random() override { return 0; }
  void sleep(Duration duration, const std::stop_token& /*stop*/) override { advance(duration); }
  void advance(Duration duration) { time_ns_ += duration.count(); }

 private:
  std::atomic<std::int64_t> time_ns_ = noon.count();
};

std::string keys(std::string_view access_key) {
  return fmt::format("aws_access_key_id = {}\naws_secret_access_key = hunter2\n", access_key);
}

class CredentialSources : public testing::Test {
 protected:
  CredentialSource source(Environment environment = {}) {
    environment.emplace("AWS_ENDPOINT_URL_STS", nowhere);
    return {parse_config(home.settings(environment)), clock};
  }

  std::string key_from(const Environment& environment = {}) {
    return source(environment).current()->access_key;
  }

  std::string fault(ErrorKind kind, const Environment& environment = {}) {
    std::string message = refusal([&] { source(environment).current(); }, kind);
    EXPECT_THAT(message, Not(HasSubstr("hunter2")));
    return message;
  }

  void process_prints(std::string_view reply) {
    home.write("reply", reply);
    home.write(".aws/config",
               "[default]\ncredential_process = sh -c 'cd ; printf x >> runs ; cat reply'\n");
  }

  void process_gives(std::string_view key, std::string_view expiration) {
    process_prints(fmt::format(
        R"({{"Version": 1, "AccessKeyId": "{}", "SecretAccessKey": "hunter2", "Expiration": "{}"}})",
        key, expiration));
  }

  [[nodiscard]] std::uintmax_t runs() const {
    return std::filesystem::file_size(home.path("runs"));
  }

  HomeFolder home;
  HandClock clock;
};

using CredentialThreads = CredentialSources;

TEST_F(CredentialSources, AccessIsAnonymousWithNoneOrOnRequest) {
  EXPECT_EQ(source().current(), nullptr);
  EXPECT_EQ(source().origin(), "none found");
  home.write(".aws/credentials", "[default]\n" + keys("file"));
  auto anonymous = source({{"RAILYARD_ANONYMOUS", "1"}});
  EXPECT_FALSE(anonymous.renew({}));
  EXPECT_EQ(anonymous.current(), nullptr);
}

TEST_F(CredentialSources, PrecedenceIsThatOfTheAwsCli) {
  home.write(".aws/config", "[profile lab]\n" + keys("config"));
  Environment environment{{"AWS_PROFILE", "lab"}};
  EXPECT_EQ(key_from(environment), "config");

  home.write(".aws/config", "[profile lab]\n" + keys("config") +
                                R"(credential_process = echo '{"Version": 1, )"
                                R"("AccessKeyId": "process", "SecretAccessKey": "s"}')");
  EXPECT_EQ(key_from(environment), "process");

  environment["AWS_SHARED_CREDENTIALS_FILE"] = home.write("shared", "[lab]\n" + keys("shared"));
  EXPECT_EQ(key_from(environment), "shared");
  EXPECT_EQ(source(environment).origin(), "profile 'lab' in " + home.path("shared"));

  environment.insert({{"AWS_ACCESS_KEY_ID", "\"variable\"\r"}, {"AWS_SECRET_ACCESS_KEY", "s"}});
  EXPECT_EQ(key_from(environment), "variable");

  environment["RAILYARD_PROFILE"] = "lab";
  EXPECT_EQ(key_from(environment), "shared");
}

TEST_F(CredentialSources, AFileWorksAsPeopleSaveIt) {
  const std::string token(20'000, 't');
  home.write(".aws/credentials",
             "\xef\xbb\xbf; notes\r\n[ profile  'my lab' ] # ours\r\n"
             "aws_session_token =\r\n"
             "  AWS_ACCESS_KEY_ID=key  # rotated in May\r\n"
             "\taws_secret_access_key = \"a=b #c;d\" \r\n"
             "    aws_session_token = " +
                 token + "\r\n[other]\r\n" + keys("other"));
  EXPECT_THAT(source({{"AWS_PROFILE", "my lab"}}).current(),
              Pointee(Credentials{"key", "a=b #c;d", token}));
}

TEST_F(CredentialSources, FaultsAreNamedWithoutTheSecret) {
  EXPECT_THAT(fault(ErrorKind::invalid, {{"AWS_SECRET_ACCESS_KEY", "hunter2"}}),
              HasSubstr("no AWS_ACCESS_KEY_ID"));
  EXPECT_THAT(fault(ErrorKind::invalid,
                    {{"AWS_ACCESS_KEY_ID", "key"}, {"AWS_SECRET_ACCESS_KEY", "hunter2\nx"}}),
              AllOf(HasSubstr("AWS_SECRET_ACCESS_KEY"), HasSubstr("control character")));
  EXPECT_THAT(fault(ErrorKind::invalid, {{"AWS_PROFILE", "typo"}}), HasSubstr("'typo'"));

  home.write(".aws/credentials", "[default]\naws_access_key_id = key\n");
  EXPECT_THAT(fault(ErrorKind::invalid), HasSubstr("no aws_secret_access_key"));
  home.write(".aws/credentials", "[default]\naws_secret_access_key hunter2\n");
  EXPECT_THAT(fault(ErrorKind::invalid), HasSubstr("credentials, line 2"));
}

TEST_F(CredentialSources, WhatNeedsAPersonIsRefusedRatherThanSkipped) {
  home.write(".aws/config", "[default]\nlogin_session = x\n");
  EXPECT_THAT(fault(ErrorKind::unsupported), HasSubstr("login_session"));
  home.write(".aws/credentials", "[default]\n" + keys("someone-else"));
  for (const std::string key : {"sso_session", "sso_start_url"}) {
    home.write(".aws/config", "[default]\n" + key + " = x\n");
    EXPECT_THAT(fault(ErrorKind::unsupported), AllOf(HasSubstr(key), HasSubstr("--profile")));
  }
  home.write(".aws/config", "[default]\nrole_arn = r\nsource_profile = default\nmfa_serial = x\n");
  EXPECT_THAT(fault(ErrorKind::unsupported), HasSubstr("mfa_serial"));
}

TEST_F(CredentialSources, AMalformedRoleIsNamedRatherThanSkipped) {
  home.write(".aws/credentials", "[default]\n" + keys("someone-else"));
  EXPECT_THAT(fault(ErrorKind::invalid, {{"AWS_WEB_IDENTITY_TOKEN_FILE", "token"}}),
              HasSubstr("AWS_ROLE_ARN"));
  const Environment causes{
      {"", "either source_profile or credential_source"},
      {"source_profile = default\ncredential_source = Environment", "not both"},
      {"credential_source = Laptop", "'Laptop'"},
      {"source_profile = typo", "'typo'"},
      {"source_profile = a\n[profile a]\nrole_arn = r\nsource_profile = a", "circle"},
      {"source_profile = default\nduration_seconds = 1h", "duration_seconds"}};
  for (const auto& [lines, cause] : causes) {
    home.write(".aws/config", "[default]\nrole_arn = r\n" + lines);
    EXPECT_THAT(fault(ErrorKind::invalid), HasSubstr(cause));
  }
  home.write(".aws/config", "[default]\nrole_arn = r\nsource_profile = a\n[profile a]\n");
  EXPECT_THAT(fault(ErrorKind::denied), HasSubstr("has no credentials"));
}

TEST_F(CredentialSources, ABadReplyIsNamedWithoutBeingQuoted) {
  const Environment causes{{R"({"Version": 1, "SecretAccessKey": "hunter2)", "JSON"},
                           {R"({"Version": 2, "SecretAccessKey": "hunter2"})", "Version"},
                           {R"({"Version": 1, "AccessKeyId": ["hunter2"]})", "not a string"},
                           {R"({"Version": 1})", "no AccessKeyId"}};
  for (const auto& [reply, cause] : causes) {
    process_prints(reply);
    EXPECT_THAT(fault(ErrorKind::denied), HasSubstr(cause));
  }
  process_gives("key", "tomorrow");
  EXPECT_THAT(fault(ErrorKind::denied), HasSubstr("Expiration"));
  process_gives("key", "2030-01-01T11:59:59Z");
  EXPECT_THAT(fault(ErrorKind::denied), HasSubstr("expired"));
}

TEST_F(CredentialSources, AnExpirationMayBeInAnyZone) {
  for (const char* time : {"2030-01-01T13:00:00Z", "2030-01-01T13:00:00.123456",
                           "2030-01-01T18:30:00+05:30", "2030-01-01T05:00:00.5-0800"}) {
    process_gives("key", time);
    EXPECT_EQ(source().current()->expires_ns, (noon + 3600s).count()) << time;
  }
  process_gives("key", "9999-12-31T23:59:59Z");
  EXPECT_GT(source().current()->expires_ns, noon.count());
}

TEST_F(CredentialSources, AreRenewedShortlyBeforeTheyExpire) {
  auto credentials = source();
  process_gives("first", "2030-01-01T13:00:00Z");
  EXPECT_EQ(credentials.current()->access_key, "first");
  process_gives("second", "2030-01-01T14:00:00Z");
  clock.advance(54 * 60s);
  EXPECT_EQ(credentials.current()->access_key, "first");
  clock.advance(2 * 60s);
  EXPECT_EQ(credentials.current()->access_key, "second");
  EXPECT_EQ(runs(), 2);
}

TEST_F(CredentialSources, AFailedRenewalMattersOnlyOnceTheyHaveExpired) {
  auto credentials = source();
  process_gives("first", "2030-01-01T12:01:00Z");
  credentials.current();
  process_prints("out of order");
  clock.advance(40s);
  for (int request = 0; request < 5; ++request) {
    EXPECT_EQ(credentials.current()->access_key, "first");
  }
  EXPECT_EQ(runs(), 2);

  clock.advance(20s);
  EXPECT_THAT(refusal([&] { credentials.current(); }, ErrorKind::denied), HasSubstr("JSON"));
  process_gives("second", "2030-01-01T14:00:00Z");
  clock.advance(1s);
  EXPECT_EQ(credentials.current()->access_key, "second");
}

TEST_F(CredentialSources, ARefusalRereadsTheFilesButNeverTurnsAnonymous) {
  auto credentials = source();
  home.write(".aws/credentials", "[default]\n" + keys("old"));
  const Credentials old = *credentials.current();
  EXPECT_FALSE(credentials.renew(old));

  home.write(".aws/credentials", "[default]\n" + keys("new"));
  clock.advance(1s);
  EXPECT_TRUE(credentials.renew(old));
  const Credentials renewed = *credentials.current();
  EXPECT_EQ(renewed.access_key, "new");

  home.write(".aws/credentials", "");
  EXPECT_FALSE(credentials.renew(renewed));
  EXPECT_THAT(credentials.current(), Pointee(renewed));
}

TEST_F(CredentialSources, AnEmptiedFileNeverHandsOverToTheHostsRole) {
  auto credentials = source({{"AWS_CONTAINER_CREDENTIALS_FULL_URI", nowhere}});
  home.write(".aws/credentials", "[default]\n" + keys("own"));
  const Credentials own = *credentials.current();
  home.write(".aws/credentials", "");
  EXPECT_FALSE(credentials.renew(own));
  EXPECT_THAT(credentials.current(), Pointee(own));
}

TEST_F(CredentialSources, RefusalsFetchTemporaryOnesOnceAMinute) {
  auto credentials = source();
  process_gives("first", "2030-01-01T13:00:00Z");
  const Credentials first = *credentials.current();
  process_gives("second", "2030-01-01T13:00:00Z");
  EXPECT_TRUE(credentials.renew(first));
  process_gives("third", "2030-01-01T13:00:00Z");
  clock.advance(59s);
  EXPECT_FALSE(credentials.renew(*credentials.current()));
  clock.advance(1s);
  EXPECT_TRUE(credentials.renew(*credentials.current()));
  EXPECT_EQ(runs(), 3);
}

TEST_F(CredentialThreads, ShareOneLookAndOneRenewal) {
  const auto on_many_threads = [](const std::function<void()>& action) {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) thread = std::jthread(action);
  };
  auto credentials = source();
  process_gives("first", "");
  on_many_threads([&] { EXPECT_EQ(credentials.current()->access_key, "first"); });
  EXPECT_EQ(runs(), 1);

  const Credentials refused = *credentials.current();
  process_gives("second", "");
  on_many_threads([&] { EXPECT_TRUE(credentials.renew(refused)); });
  EXPECT_EQ(runs(), 2);
}

TEST_F(CredentialSources, TheRegionAndCertificatesComeFromVariablesThenTheProfile) {
  EXPECT_THAT(configured_region(home.settings()), FieldsAre("us-east-1", "default"));
  EXPECT_EQ(configured_ca_bundle(home.settings()).text, "");

  home.write(".aws/config", "[default]\ns3 =\n  region = nested\nregion = lab\nca_bundle = /a.pem");
  EXPECT_EQ(configured_region(home.settings()).text, "lab");
  EXPECT_EQ(configured_ca_bundle(home.settings()).text, "/a.pem");

  const Settings settings = home.settings(
      {{"AWS_REGION", "first"}, {"AWS_DEFAULT_REGION", "second"}, {"AWS_CA_BUNDLE", "/b.pem"}});
  EXPECT_THAT(configured_region(settings), FieldsAre("first", "AWS_REGION"));
  EXPECT_EQ(configured_ca_bundle(settings).text, "/b.pem");
  EXPECT_THAT(refusal([&] { configured_region(home.settings({{"AWS_REGION", "a\nb"}})); }),
              HasSubstr("AWS_REGION"));
}

}  // namespace
}  // namespace railyard::s3
