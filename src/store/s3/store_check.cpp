#include "store/s3/store_check.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "io/parallel.hpp"
#include "store/s3/request_check.hpp"
#include "store/s3/scratch.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t endpoints_asked_at_once = 16;
// A store that is not atomic may get through one race by luck.
constexpr int races = 3;
constexpr std::string_view lifecycle_rule =
    R"({"Rules":[{"ID":"railyard","Status":"Enabled","Filter":{"Prefix":""},)"
    R"("NoncurrentVersionExpiration":{"NoncurrentDays":1},)"
    R"("Expiration":{"ExpiredObjectDeleteMarker":true},)"
    R"("AbortIncompleteMultipartUpload":{"DaysAfterInitiation":7}}]})";

using PathIndexes = std::vector<std::size_t>;

class StoreCheck {
 public:
  StoreCheck(Session& session, const std::string& prefix, NetworkCheck& check)
      : session_(session), prefix_(prefix), check_(check) {}

  void run(PathIndexes unsorted) {
    while (!unsorted.empty()) group_with_first(unsorted);
    if (stores_.empty()) {
      if (!failures_.empty()) check_.findings.push_back(failures_.begin()->second);
      return;
    }
    // The store that is meant is the one with the most endpoints, or else the first.
    const PathIndexes& meant = *std::ranges::max_element(stores_, {}, &PathIndexes::size);
    report_foreign_endpoints(meant);
    try {
      check_create_if_absent(meant);
      check_checksums(meant.front());
    } catch (const Error& error) {
      check_.findings.push_back(finding_from(error));
    }
    for (Finding& finding : check_requests(session_, prefix_, meant.front()))
      check_.findings.push_back(std::move(finding));
    if (is_versioned_) report_versioning(meant.front());
  }

 private:
  // Writes an object through the first path, and groups the paths that can read it as one store.
  // Removes those paths, and any that fail, from `unsorted`.
  void group_with_first(PathIndexes& unsorted) {
    const std::size_t first = unsorted.front();
    unsorted.erase(unsorted.begin());
    Scratch scratch(session_, prefix_, first);
    const std::string token = session_.context().runtime.random_id();
    try {
      const Reply reply = scratch.write(token);
      if (!reply.is_ok()) session_.fail_with(scratch.request("PUT"), reply);
      session_.require(scratch.request("GET"));
    } catch (const Error& error) {
      failures_[first] = finding_from(error);
      return;
    }

    is_versioned_ = is_versioned_ || scratch.is_versioned();
    PathIndexes& store = stores_.emplace_back(1, first);
    std::mutex mutex;
    parallel_for(unsorted.size(), endpoints_asked_at_once, [&](std::size_t index) {
      Request get = scratch.request("GET");
      get.options.path = unsorted[index];
      try {
        const bool sees_it = session_.send(get).body == token;
        const std::lock_guard lock(mutex);
        if (sees_it) store.push_back(unsorted[index]);
      } catch (const Error& error) {
        const std::lock_guard lock(mutex);
        failures_[unsorted[index]] = finding_from(error);
      }
    });
    std::erase_if(unsorted, [&](std::size_t path) {
      return failures_.contains(path) || std::ranges::count(store, path) > 0;
    });
  }

  void report_foreign_endpoints(const PathIndexes& meant) {
    check_.same_objects = true;
    const auto report_foreign = [&](std::size_t path, const std::string& why) {
      check_.same_objects = false;
      check_.findings.push_back(
          {true,
           fmt::format("endpoint {} does not serve the same objects as the others: {}",
                       check_.paths[path].endpoint, why),
           "take it out of --endpoints, or make it a gateway of the same store"});
    };
    for (const PathIndexes& store : stores_) {
      if (&store == &meant) continue;
      for (const std::size_t path : store) report_foreign(path, "it lacks what they wrote");
    }
    for (const auto& [path, finding] : failures_) {
      if (finding.fatal) report_foreign(path, finding.problem);
    }
  }

  void check_create_if_absent(const PathIndexes& paths) {
    Scratch scratch(session_, prefix_, paths.front());
    scratch.write("first");
    const bool spares_object = scratch.write("second", {{"if-none-match", "*"}}).status == 412 &&
                               session_.require(scratch.request("GET")).body == "first";
    bool is_atomic = spares_object;
    for (int race = 0; race < races && is_atomic; ++race)
      is_atomic = Scratch(session_, prefix_, paths.front()).tests().has_one_winner(paths);
    check_.create_if_absent = is_atomic;
    if (is_atomic) return;
    check_.findings.push_back(
        {true,
         spares_object
             ? "the store lets several racing writers win create-if-absent, so it cannot hold a "
               "container"
             : "the store does not honour create-if-absent, so it cannot hold a container",
         is_versioned_   ? "use a bucket without versioning, a newer release, or another store"
         : spares_object ? "upgrade it, or use another store"
                         : "use another store, or a release of this one that has conditional "
                           "writes; a proxy before it must pass If-None-Match on PUT"});
  }

  // Not everyone may read the lifecycle rules. The finding is then made in any case.
  void report_versioning(std::size_t path) {
    try {
      const Reply rules = session_.require({.method = "GET",
                                            .verb = "read",
                                            .query = {{"lifecycle", ""}},
                                            .options = {.path = path}});
      if (expires_old_versions(rules.body, prefix_)) return;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
    }
    std::string rule(lifecycle_rule);
    rule.replace(rule.find(R"("")"), 2, nlohmann::json(printable(prefix_)).dump());
    check_.findings.push_back(
        {false,
         "the bucket is versioned, and no rule was found that expires old versions; what prune and "
         "keep remove would still take space",
         "add a lifecycle rule, such as " + rule});
  }

  void check_checksums(std::size_t path) {
    Scratch scratch(session_, prefix_, path);
    check_.checks_crc32c = scratch.tests().refuses_wrong_checksum(Integrity::crc32c);
    check_.checks_md5 = scratch.tests().refuses_wrong_checksum(Integrity::md5);
    if (check_.checks_crc32c == false && check_.checks_md5 == false) {
      check_.findings.push_back(
          {false, "the store accepts a wrong checksum, so damage on the way shows only on reading",
           "run railyard verify after each save, or upgrade the store"});
    }
  }

  Session& session_;
  const std::string& prefix_;
  NetworkCheck& check_;
  std::vector<PathIndexes> stores_;
  std::map<std::size_t, Finding> failures_;
  bool is_versioned_ = false;
};

}  // namespace

void check_store(Session& session, const std::string& prefix, const std::vector<std::size_t>& paths,
                 NetworkCheck& check) {
  StoreCheck(session, prefix, check).run(paths);
}

}  // namespace railyard::s3
