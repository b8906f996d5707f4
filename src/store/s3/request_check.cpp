#include "store/s3/request_check.hpp"

#include <algorithm>
#include <functional>
#include <string_view>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/memory_payload.hpp"
#include "store/s3/listing.hpp"
#include "store/s3/multipart.hpp"
#include "store/s3/scratch.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {
namespace {

constexpr std::string_view content = "0123456789";
constexpr std::string_view proxy_advice = "check what is in front of the store";

/// Bytes that pose as a local file's, so that they are sent as those are.
class FilePayload final : public MemoryPayload {
 public:
  using MemoryPayload::MemoryPayload;
  [[nodiscard]] std::optional<std::string_view> in_memory() const override { return std::nullopt; }
};

struct RequestKind {
  std::string_view name;
  std::string_view right;
  bool is_needed = true;  ///< Otherwise it only cleans up.
};

class RequestCheck {
 public:
  RequestCheck(Session& session, const std::string& prefix, std::size_t path)
      : session_(session), prefix_(prefix), path_(path), scratch_(session, prefix, path) {}

  std::vector<Finding> run() {
    // This comes first, so that a cache which remembers absence fails the reads that follow.
    attempt({"a read of a missing key", "s3:ListBucket"}, [&] { read_missing(); });
    if (!attempt({"a write", "s3:PutObject"}, [&] { write(); })) return findings_;
    attempt({"HEAD", "s3:GetObject"}, [&] { head(); });
    attempt({"a read of a range", "s3:GetObject"}, [&] { read_range(); });
    attempt({"a listing", "s3:ListBucket"}, [&] { list(); });
    attempt({"an upload of a file", "s3:PutObject"}, [&] { upload_whole(); });
    if (attempt({"an upload in parts", "s3:PutObject"}, [&] { upload_in_parts(); }))
      attempt({"aborting an upload", "s3:AbortMultipartUpload", false}, [&] { abort_upload(); });
    attempt({"a removal", "s3:DeleteObject", false}, [&] { remove(); });
    return findings_;
  }

 private:
  bool attempt(const RequestKind& kind, const std::function<void()>& test) {
    try {
      test();
      return true;
    } catch (const Error& error) {
      Finding& finding = findings_.emplace_back(finding_from(error));
      finding.fatal = kind.is_needed;
      finding.problem = fmt::format("{} fails: {}", kind.name, finding.problem);
      if (error.kind() == ErrorKind::denied)
        finding.fix = fmt::format("allow {}, or else {}", kind.right, proxy_advice);
      if (finding.fix.empty()) finding.fix = proxy_advice;
      return false;
    }
  }

  static void require(bool holds, std::string_view otherwise) {
    if (!holds) fail(ErrorKind::failed, "cannot use the store: {}; {}", otherwise, proxy_advice);
  }

  [[nodiscard]] std::string key() const { return scratch_.request("GET").key; }

  bool is_listed(Listing listing) {
    Request request = list_request(key(), listing);
    request.options = scratch_.request("GET").options;
    const ListPage page =
        parse_list_page(session_.require(request).body, session_.subject(request));
    return std::ranges::count(page.objects, key(), &ObjectInfo::key) > 0;
  }

  void read_missing() {
    const Request get = scratch_.request("GET");
    const Reply reply = session_.send(get);
    require(!reply.is_ok(), "an object that was never written is found");
    // A listing then proves absence, and is tried later.
    if (reply.code != "NoSuchKey" && reply.code != "AccessDenied") session_.fail_with(get, reply);
  }

  void write() {
    const Reply reply = scratch_.write(content);
    if (!reply.is_ok()) session_.fail_with(scratch_.request("PUT"), reply);
  }

  void head() {
    const Reply reply = session_.require(scratch_.request("HEAD"));
    require(parse_unsigned(reply.header("content-length")) == content.size(),
            "it gives a wrong size");
  }

  void read_range() {
    const Reply whole = session_.require(scratch_.request("GET"));
    Request get = scratch_.request("GET");
    get.headers = {{"range", "bytes=2-4"}, {"if-match", std::string(whole.header("etag"))}};
    if (whole.header("etag").empty()) get.headers.erase("if-match");
    require(session_.require(get).body == content.substr(2, 3), "it gives other bytes");
  }

  void list() {
    require(is_listed(Listing::folder) && is_listed(Listing::tree),
            "it lacks an object that has just been written");
  }

  void upload_whole() {
    Scratch other(session_, prefix_, path_);
    capabilities_ = other.tests().capabilities();
    other.write_as_file(file_, capabilities_);
    require_file_in(other);
  }

  void upload_in_parts() {
    Scratch other(session_, prefix_, path_);
    other.write_in_parts(file_, capabilities_);
    require_file_in(other);
  }

  void require_file_in(const Scratch& scratch) {
    const Request get = scratch.request("GET");
    const Reply reply = session_.send(get);
    // An object in an archive class cannot be read back.
    if (reply.code == "InvalidObjectState") return;
    if (!reply.is_ok()) session_.fail_with(get, reply);
    require(reply.body == file_bytes_, "it stores other bytes");
  }

  void abort_upload() {
    Session session = session_.without_stop();
    const std::string upload = begin_multipart(session, scratch_.request("PUT"), Integrity::md5);
    abort_multipart(session, scratch_.request("DELETE"), upload);
  }

  void remove() {
    const Request batch{.method = "POST",
                        .verb = "remove from",
                        .query = {{"delete", ""}},
                        .options = scratch_.request("DELETE").options,
                        .result = "DeleteResult"};
    // In a versioned bucket it would leave a delete marker whose version nobody learns.
    if (!scratch_.is_versioned()) {
      const Reply reply = session_.send(batch, deletion_document("", {key() + "-absent"}));
      if (!reply.is_ok()) session_.fail_with(batch, reply);
    }
    scratch_.remove_now();
    require(!session_.send(scratch_.request("GET")).is_ok(), "the object can still be read");
  }

  Session& session_;
  const std::string& prefix_;
  std::size_t path_;
  Scratch scratch_;
  // Only a file of more than one chunk is sent with its checksum in a trailer.
  const std::string file_bytes_ = std::string(mib, 'r').append(content);
  FilePayload file_{file_bytes_};
  Capabilities capabilities_;
  std::vector<Finding> findings_;
};

}  // namespace

std::vector<Finding> check_requests(Session& session, const std::string& prefix, std::size_t path) {
  return RequestCheck(session, prefix, path).run();
}

}  // namespace railyard::s3
