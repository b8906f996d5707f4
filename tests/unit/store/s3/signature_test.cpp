#include "store/s3/signature.hpp"

#include <gmock/gmock.h>

#include "base/checksum.hpp"
#include "base/text.hpp"

namespace railyard::s3 {
namespace {

using testing::EndsWith;
using testing::HasSubstr;

// The examples in "Authenticating Requests: Using the Authorization Header" of AWS's S3 reference.
constexpr std::int64_t example_time_ns = 1'369'353'600'000'000'000;

Credentials example_credentials() {
  return {"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
}

std::string authorization(const Signable& request, Fields headers = {},
                          const Credentials& credentials = example_credentials()) {
  headers.insert(
      {{"host", "examplebucket.s3.amazonaws.com"}, {"x-amz-content-sha256", to_hex(sha256(""))}});
  sign(request, credentials, headers);
  return headers.at("authorization");
}

TEST(Signature, MatchesTheExampleOfARangedGet) {
  EXPECT_EQ(authorization({"GET", "/test.txt", "", "us-east-1", example_time_ns},
                          {{"range", "bytes=0-9"}}),
            "AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request, "
            "SignedHeaders=host;range;x-amz-content-sha256;x-amz-date, "
            "Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
}

TEST(Signature, MatchesTheExampleOfAPut) {
  EXPECT_THAT(
      authorization({"PUT", encode_path("/test$file.text"), "", "us-east-1", example_time_ns},
                    {{"date", " Fri, 24 May 2013   00:00:00 GMT "},
                     {"x-amz-storage-class", "REDUCED_REDUNDANCY"},
                     {"x-amz-content-sha256", to_hex(sha256("Welcome to Amazon S3."))}}),
      EndsWith("98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd"));
}

TEST(Signature, MatchesTheExamplesWithAQuery) {
  const auto get = [](const Fields& query) {
    return authorization({"GET", "/", encode_query(query), "us-east-1", example_time_ns});
  };
  EXPECT_THAT(get({{"lifecycle", ""}}),
              EndsWith("fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"));
  EXPECT_THAT(get({{"prefix", "J"}, {"max-keys", "2"}}),
              EndsWith("34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
}

TEST(Signature, TheKeptKeyFollowsTheSecretTheRegionAndTheDay) {
  const Signable example{"GET", "/", "lifecycle=", "us-east-1", example_time_ns};
  const std::string expected = authorization(example);
  const std::vector<std::pair<Signable, Credentials>> others{
      {example, {"AKIAIOSFODNN7EXAMPLE", "another secret"}},
      {{"GET", "/", "", "eu-west-1", example_time_ns}, example_credentials()},
      {{"GET", "/", "", "us-east-1", example_time_ns - 1}, example_credentials()}};
  for (const auto& [request, credentials] : others) {
    const std::string after_the_example = authorization(request, {}, credentials);
    authorization({"GET", "/", "", "elsewhere", 0}, {}, {"key", "unrelated"});
    EXPECT_EQ(authorization(request, {}, credentials), after_the_example);
    EXPECT_EQ(authorization(example), expected);
  }
}

TEST(Signature, SigningAgainLeavesNothingOfTheLastTime) {
  const Signable request{"GET", "/", "", "us-east-1", example_time_ns};
  Fields reused{{"host", "gateway"}};
  Fields fresh = reused;
  sign(request, {"key", "secret", "token"}, reused);
  EXPECT_EQ(reused.at("x-amz-security-token"), "token");
  EXPECT_EQ(reused.at("x-amz-content-sha256"), "UNSIGNED-PAYLOAD");
  EXPECT_THAT(reused.at("authorization"), HasSubstr(";x-amz-security-token,"));

  sign(request, example_credentials(), reused);
  sign(request, example_credentials(), fresh);
  EXPECT_EQ(reused, fresh);
}

TEST(Signature, PathsAreEncodedOnceAndNeverNormalised) {
  EXPECT_EQ(encode_path("/a//../b c+%20~é\xff"), "/a//../b%20c%2B%2520~%C3%A9%FF");
}

TEST(Signature, AQueryIsSortedAfterItIsEncoded) {
  EXPECT_EQ(encode_query({{"a", "x/y"}, {"a-", ""}, {"a:", "="}}), "a=x%2Fy&a%3A=%3D&a-=");
}

}  // namespace
}  // namespace railyard::s3
