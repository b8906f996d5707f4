#include "cluster/collectives.hpp"

#include <algorithm>
#include <deque>

#include "base/error.hpp"

namespace railyard::checkpoint {
namespace {

struct Failure {
  ErrorKind kind = ErrorKind::failed;
  std::string message;
  Rank rank = 0;

  static void fields(auto& self, auto& codec) { codec(self.kind, self.message, self.rank); }
};

template <class Message, class Bytes>
void add_in_pieces(std::vector<Message>& messages, Rank peer, std::span<Bytes> bytes) {
  for (std::size_t done = 0; done < bytes.size(); done += gib) {
    messages.push_back({peer, bytes.subspan(done, std::min(gib, bytes.size() - done))});
  }
}

}  // namespace

std::optional<Collectives> Collectives::duplicate() {
  if (size() == 1) return *this;
  auto other = group_->duplicate();
  return other ? std::optional(Collectives(std::move(other))) : std::nullopt;
}

std::size_t Collectives::message_bytes() const {
  return group_ ? std::clamp<std::size_t>(group_->message_bytes(), 4 * kib, 16 * mib) : mib;
}

void Collectives::exchange(std::span<const Group::Outgoing> outgoing,
                           std::span<const Group::Incoming> incoming) {
  if (!outgoing.empty() || !incoming.empty()) group_->exchange(outgoing, incoming);
}

std::vector<std::string> Collectives::send_receive(
    const std::vector<std::pair<Rank, std::string>>& messages, const std::vector<Rank>& senders) {
  std::deque<std::string> own;
  std::deque<std::string> lengths;
  std::vector<Group::Outgoing> heads;
  std::vector<Group::Outgoing> bodies;
  for (const auto& [to, bytes] : messages) {
    if (to == rank()) {
      own.push_back(bytes);
      continue;
    }
    heads.push_back({to, lengths.emplace_back(to_big_endian(bytes.size()))});
    add_in_pieces(bodies, to, std::span<const char>(bytes));
  }

  std::vector<std::string> received(senders.size(), to_big_endian(0));
  std::vector<Group::Incoming> incoming;
  for (std::size_t index = 0; index < senders.size(); ++index) {
    if (senders[index] != rank()) incoming.push_back({senders[index], received[index]});
  }
  exchange(heads, incoming);

  incoming.clear();
  for (std::size_t index = 0; index < senders.size(); ++index) {
    std::string& bytes = received[index];
    if (senders[index] == rank()) {
      bytes = std::move(own.at(0));
      own.pop_front();
      continue;
    }
    std::uint64_t length = 0;
    for (const char byte : bytes) length = length << 8 | static_cast<std::uint8_t>(byte);
    bytes.resize(length);
    add_in_pieces(incoming, senders[index], std::span<char>(bytes));
  }
  exchange(bodies, incoming);
  return received;
}

// The ranks form a binomial tree, in which each rank's descendants are the ranks right after it.
std::vector<Rank> Collectives::children() const {
  std::vector<Rank> found;
  for (std::uint64_t step = 1; (rank() & step) == 0 && rank() + step < size(); step *= 2) {
    found.push_back(static_cast<Rank>(rank() + step));
  }
  return found;
}

std::string Collectives::reduce(std::string own, const Merge& merge) {
  for (std::string& more : send_receive({}, children())) merge(own, std::move(more));
  if (!is_leader()) send_receive({{parent(), own}}, {});
  return own;
}

std::string Collectives::broadcast_bytes(std::string bytes) {
  if (!is_leader()) bytes = std::move(send_receive({}, {parent()}).front());
  std::vector<std::pair<Rank, std::string>> messages;
  for (const Rank child : children()) messages.emplace_back(child, bytes);
  send_receive(messages, {});
  return bytes;
}

std::vector<std::string> Collectives::gather_bytes(std::string own) {
  const std::string all =
      reduce(encode(own), [](std::string& so_far, const std::string& more) { so_far += more; });
  std::vector<std::string> values(is_leader() ? size() : 0);
  Decoder decoder(all, message_source);
  for (std::string& value : values) decoder.get(value);
  return values;
}

std::string Collectives::scatter_bytes(std::vector<std::string> bytes) {
  if (!is_leader())
    bytes = decode<std::vector<std::string>>(send_receive({}, {parent()}).front(), message_source);
  std::vector<std::pair<Rank, std::string>> messages;
  for (const Rank child : children()) {
    const std::size_t first = child - rank();
    const auto below = std::span(bytes).subspan(first, std::min(first, bytes.size() - first));
    messages.emplace_back(child, encode(std::vector(below.begin(), below.end())));
  }
  send_receive(messages, {});
  return std::move(bytes.front());
}

std::uint64_t Collectives::allreduce_or(std::uint64_t flags) {
  const auto number = [](const std::string& bytes) {
    return decode<std::uint64_t>(bytes, message_source);
  };
  return number(
      broadcast_bytes(reduce(encode(flags), [&](std::string& own, const std::string& more) {
        own = encode(number(own) | number(more));
      })));
}

void Collectives::run_all(const std::function<void()>& step) {
  std::string own;
  try {
    step();
  } catch (const Error& error) {
    own = encode(Failure{error.kind(), error.what(), rank()});
  } catch (const std::exception& error) {
    own = encode(Failure{ErrorKind::failed, error.what(), rank()});
  }
  const std::string first = broadcast_bytes(reduce(own, [](std::string& so_far, std::string more) {
    if (so_far.empty()) so_far = std::move(more);
  }));
  if (first.empty()) return;
  const auto failure = decode<Failure>(first, message_source);
  if (failure.rank == 0) throw_error(failure.kind, failure.message);
  fail(failure.kind, "rank {}: {}", failure.rank, failure.message);
}

}  // namespace railyard::checkpoint
