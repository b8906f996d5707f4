#include "api/c_call.hpp"
#include "railyard/checkpoint.hpp"
#include "railyard/job.h"

// NOLINTNEXTLINE(readability-identifier-naming): the header's name
struct railyard_job {
  railyard::Checkpointer checkpointer;
  std::optional<railyard::SavedCheckpoint> saved;
  std::optional<std::string> loaded;
};

namespace railyard {
namespace {

class CallbackGroup final : public Group {
 public:
  CallbackGroup(std::shared_ptr<const railyard_group> group, int channel)
      : group_(std::move(group)), channel_(channel) {}

  [[nodiscard]] std::uint32_t rank() const override { return group_->rank; }
  [[nodiscard]] std::uint32_t size() const override { return group_->size; }

  void exchange(std::span<const Outgoing> outgoing, std::span<const Incoming> incoming) override {
    const auto sent = messages_of(outgoing);
    const auto received = messages_of(incoming);
    const int code = group_->exchange(group_->context, channel_, sent.data(), sent.size(),
                                      received.data(), received.size());
    if (code != 0)
      fail(ErrorKind::failed, "cannot reach the other ranks: error {}; restart the job", code);
  }

  std::shared_ptr<Group> duplicate() override {
    return group_->allows_threads != 0 ? std::make_shared<CallbackGroup>(group_, 1) : nullptr;
  }

 private:
  static std::vector<railyard_message> messages_of(const auto& given) {
    std::vector<railyard_message> messages;
    messages.reserve(given.size());
    for (const auto& [peer, bytes] : given)
      messages.push_back({peer, const_cast<char*>(bytes.data()), bytes.size()});
    return messages;
  }

  std::shared_ptr<const railyard_group> group_;
  int channel_;
};

std::shared_ptr<Group> group_from(const railyard_group* given) {
  if (given == nullptr) return nullptr;
  const std::shared_ptr<const railyard_group> group(new railyard_group(*given),
                                                    [](const railyard_group* own) {
                                                      if (own->release != nullptr)
                                                        own->release(own->context);
                                                      delete own;
                                                    });
  if (given->rank >= given->size || given->exchange == nullptr)
    fail(ErrorKind::invalid,
         "the group has no exchange, or a rank beyond its size; fill in all of it");
  return std::make_shared<CallbackGroup>(group, 0);
}

std::vector<BufferToFill> buffers_from(const railyard_buffer* given, std::size_t count) {
  std::vector<BufferToFill> buffers;
  for (const auto& [path, data, bytes] :
       std::span(count == 0 ? nullptr : non_null(given, "buffers"), count))
    buffers.push_back({non_null(path, "path"),
                       {static_cast<char*>(bytes == 0 ? nullptr : non_null(data, "data")), bytes}});
  return buffers;
}

}  // namespace
}  // namespace railyard

using railyard::c_call;
using railyard::non_null;

int railyard_job_open(const char* container, const railyard_job_options* options,
                      railyard_job** job) {
  return c_call([&] {
    const railyard_job_options given = options != nullptr ? *options : railyard_job_options{};
    const auto group = railyard::group_from(given.group);
    *non_null(job, "job") = nullptr;
    // Nothing is routed by name, so the prefix only has to be some folder.
    railyard::CheckpointOptions chosen{.container = non_null(container, "container"),
                                       .keep = given.keep};
    if (!chosen.container.empty()) chosen.prefix = "/";
    if (given.cache != nullptr) chosen.levels[0].cache = given.cache;
    if (given.cache_size != 0) chosen.levels[0].cache_size = given.cache_size;
    if (given.flush_every != 0) chosen.flush_every = given.flush_every;
    *job = new railyard_job{
        railyard::Checkpointer(chosen, group, railyard::settings_from(given.settings))};
  });
}

int railyard_job_close(railyard_job* job) {
  return c_call([&] {
    const std::unique_ptr<railyard_job> owned(job);
    if (owned) owned->checkpointer.finish();
  });
}

int railyard_job_save(railyard_job* job, const char* name, const railyard_buffer* buffers,
                      size_t count, const char* const* attributes) {
  return c_call([&] {
    std::vector<railyard::NamedBuffer> named;
    for (const auto& [path, bytes] : railyard::buffers_from(buffers, count))
      named.push_back({path, {bytes.data(), bytes.size()}});
    const auto pairs = railyard::pairs_from(attributes, "attribute");
    non_null(job, "job")->saved.reset();
    job->saved =
        job->checkpointer.save(name != nullptr ? name : "", named, {pairs.begin(), pairs.end()});
  });
}

int railyard_job_load(railyard_job* job, const char* name, const railyard_buffer* buffers,
                      size_t count, const char** loaded) {
  return c_call([&] {
    // `name` may be what the last load returned, and may even be `*loaded`.
    const std::string wanted = name != nullptr ? name : "";
    *non_null(loaded, "loaded") = nullptr;
    auto found =
        non_null(job, "job")->checkpointer.load(railyard::buffers_from(buffers, count), wanted);
    job->loaded = std::move(found);
    if (job->loaded) *loaded = job->loaded->c_str();
  });
}

int railyard_job_wait_until_protected(railyard_job* job) {
  return c_call([&] { non_null(job, "job")->checkpointer.wait_until_protected(); });
}

int railyard_job_wait_until_durable(railyard_job* job) {
  return c_call([&] {
    const auto& saved = non_null(job, "job")->saved;
    saved ? job->checkpointer.wait_until_durable(*saved) : job->checkpointer.wait();
  });
}

int railyard_job_should_exit(railyard_job* job, int* should_exit) {
  return c_call([&] {
    const bool answer = non_null(job, "job")->checkpointer.should_exit();
    *non_null(should_exit, "should_exit") = answer ? 1 : 0;
  });
}
