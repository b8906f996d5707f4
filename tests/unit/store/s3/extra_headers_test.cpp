#include "store/s3/extra_headers.hpp"

#include <gmock/gmock.h>

#include "base/checksum.hpp"
#include "support/refusal.hpp"

namespace railyard::s3 {
namespace {

ExtraHeaders headers_from(std::string text) { return ExtraHeaders({std::move(text), "--header"}); }

std::string customer_key_line() {
  return std::string(customer_key_header) + ": " + to_base64(std::string(32, 'k'));
}

// The operations that get the header, by their names in S3's API.
std::string operations_with(const std::string& line) {
  struct Operation {
    std::string name, method, key;
    Fields query;
  };
  const std::vector<Operation> operations = {
      {"Put", "PUT", "k", {}},
      {"Create", "POST", "k", {{"uploads", ""}}},
      {"UploadPart", "PUT", "k", {{"uploadId", "u"}, {"partNumber", "1"}}},
      {"Complete", "POST", "k", {{"uploadId", "u"}}},
      {"ListParts", "GET", "k", {{"uploadId", "u"}}},
      {"Abort", "DELETE", "k", {{"uploadId", "u"}}},
      {"Get", "GET", "k", {}},
      {"Head", "HEAD", "k", {}},
      {"Delete", "DELETE", "k", {}},
      {"DeleteObjects", "POST", "", {{"delete", ""}}},
      {"List", "GET", "", {{"list-type", "2"}}},
      {"ListUploads", "GET", "", {{"uploads", ""}}}};
  std::string names;
  for (const auto& [name, method, key, query] : operations) {
    if (!headers_from(line).for_request(method, key, query).empty()) names += name + " ";
  }
  return names;
}

TEST(ExtraHeaders, EachGoesWhereS3TakesIt) {
  for (const char* line : {"x-amz-server-side-encryption: aws:kms", "x-amz-storage-class: GLACIER",
                           "x-amz-server-side-encryption-aws-kms-key-id: arn:aws:kms:a:1:key/b",
                           "x-amz-acl: private", "Content-Type: text/plain"}) {
    EXPECT_EQ(operations_with(line), "Put Create ") << line;
  }
  EXPECT_EQ(operations_with(customer_key_line()),
            "Put Create UploadPart Complete ListParts Get Head ");
  EXPECT_EQ(operations_with("x-amz-bypass-governance-retention: true"), "Delete DeleteObjects ");
  for (const char* line : {"x-amz-request-payer: requester", "x-site-token: a"}) {
    EXPECT_EQ(operations_with(line),
              "Put Create UploadPart Complete ListParts Abort Get Head "
              "Delete DeleteObjects List ListUploads ");
  }
}

TEST(ExtraHeaders, OnlyUsersDataGetsAStorageClass) {
  const ExtraHeaders headers = headers_from("x-amz-storage-class: GLACIER\nx-amz-acl: private");
  for (const char* key : {"box/v1/a", "box/v1/.railyardrc", "box/.railyard/data/7/objects/0-0/1",
                          ".railyard/data/7/file-0-1", "box/.railyard/data/edits/0/object-1-a"}) {
    EXPECT_EQ(headers.for_request("PUT", key, {}).size(), 2) << key;
  }
  for (const char* key : {"box/.railyard/head", "box/.railyard/log/000000000001/record",
                          "box/.railyard/data/7/tree-a", "box/.railyard/data/edits/0/tree-1-a",
                          "box/.railyard/data/catalogue/1-a", "box/.railyard/work/7/objects/a",
                          ".railyard-probe-a", "pool/.railyard-pool/a", "t/.railyard-target"}) {
    EXPECT_THAT(headers.for_request("PUT", key, {}),
                testing::ElementsAre(testing::Key("x-amz-acl")))
        << key;
  }
}

TEST(ExtraHeaders, ACustomersKeyGetsItsAlgorithmAndDigest) {
  const Fields sent = headers_from(customer_key_line()).for_request("GET", "k", {});
  EXPECT_EQ(sent.at("x-amz-server-side-encryption-customer-algorithm"), "AES256");
  EXPECT_EQ(sent.at("x-amz-server-side-encryption-customer-key-md5"),
            to_base64(md5(std::string(32, 'k'))));
}

TEST(ExtraHeaders, MistakesAreRefusedWithoutTheirValues) {
  const Environment causes{{"hunter2", "malformed"},
                           {"a b: hunter2", "malformed"},
                           {"a: hunter2\rhost: b", "malformed"},
                           {"a:", "malformed"},
                           {"Authorization: hunter2", "leave it out"},
                           {"If-None-Match: hunter2", "leave it out"},
                           {"x-amz-copy-source: hunter2", "leave it out"},
                           {"x-amz-meta-railyard-transfer: hunter2", "leave it out"},
                           {"a: hunter2\nA: hunter2", "twice"},
                           {"x-amz-meta-a: b, x-amz-key: hunter2", "another header"},
                           {"x-amz-server-side-encryption-customer-key: hunter2", "32 bytes"},
                           {"x-amz-server-side-encryption-customer-algorithm: AES256", "32 bytes"}};
  for (const auto& entry : causes) {
    EXPECT_THAT(refusal([&] { headers_from(entry.first); }),
                testing::AllOf(testing::StartsWith("--header"), testing::HasSubstr(entry.second),
                               testing::Not(testing::HasSubstr("hunter2"))));
  }
}

}  // namespace
}  // namespace railyard::s3
