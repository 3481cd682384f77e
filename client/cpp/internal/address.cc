#include "client/cpp/internal/address.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <compare>
#include <filesystem>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/socket.h"
#include "base/status.h"

namespace gatherd::internal {
namespace {

struct Socket {
  bool ipv6 = false;  // First, so that IPv4 sorts first.
  std::string ip;
  std::string port;

  bool loopback() const { return ip == "::1" || ip.starts_with("127."); }
  auto operator<=>(const Socket&) const = default;
};

bool IsList(const std::string& address) {
  return !IsUnixSocket(address) && absl::StrContains(address, ',');
}

// Each "host:port".
std::vector<std::string> Entries(const std::string& address) {
  if (address.starts_with("dns://"))
    return {address.substr(address.rfind('/') + 1)};
  std::vector<std::string> entries = absl::StrSplit(address, ',');
  for (std::string& entry : entries) absl::StripAsciiWhitespace(&entry);
  return entries;
}

// Empty if the name is unknown.
std::set<Socket> Resolve(const std::string& entry) {
  const size_t colon = entry.rfind(':');
  if (colon == std::string::npos) return {};
  const std::string host(
      absl::StripSuffix(absl::StripPrefix(entry.substr(0, colon), "["), "]"));
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return {};
  std::set<Socket> sockets;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> ip{};
    getnameinfo(each->ai_addr, each->ai_addrlen, ip.data(), ip.size(), nullptr,
                0, NI_NUMERICHOST);
    sockets.insert(
        {each->ai_family == AF_INET6, ip.data(), entry.substr(colon + 1)});
  }
  freeaddrinfo(found);
  return sockets;
}

std::set<Socket> ResolveAll(const std::string& address) {
  std::set<Socket> sockets;
  for (const std::string& entry : Entries(address))
    sockets.merge(Resolve(entry));
  return sockets;
}

}  // namespace

absl::Status CheckAddress(const std::string& address) {
  if (!IsList(address)) return CheckUnixPath(UnixPathOf(address));
  for (const std::string& entry : Entries(address)) {
    const size_t colon = entry.find_last_not_of("0123456789");
    if (colon == std::string::npos || colon == 0 || entry[colon] != ':' ||
        entry.ends_with(':')) {
      return absl::InvalidArgumentError(
          absl::StrCat("the list of replicas has ", Quote(entry),
                       ", but each must be a host:port"));
    }
  }
  return absl::OkStatus();
}

bool IsUnixSocket(const std::string& address) {
  return address.starts_with("unix:") || address.starts_with("unix-abstract:");
}

bool NamesReplicas(const std::string& address) {
  return IsList(address) || address.starts_with("dns://");
}

bool ResolvesToSeveralMachines(const std::string& address) {
  std::array<int, 2> per_family{};
  for (const Socket& socket : Resolve(address)) {
    if (!socket.loopback()) ++per_family[socket.ipv6 ? 1 : 0];
  }
  return std::ranges::max(per_family) > 1;
}

bool ShareAServer(const std::string& first, const std::string& second) {
  if (IsUnixSocket(first) || IsUnixSocket(second)) {
    std::error_code missing;
    const auto path = std::filesystem::canonical(UnixPathOf(first), missing);
    return !missing &&
           path == std::filesystem::canonical(UnixPathOf(second), missing);
  }
  const std::set<Socket> sockets = ResolveAll(first);
  return std::ranges::any_of(ResolveAll(second), [&](const Socket& socket) {
    return sockets.contains(socket);
  });
}

std::string AuthorityOf(const std::string& address) {
  return Entries(address).front();
}

std::string GrpcTargetOf(const std::string& address) {
  const std::string path = UnixPathOf(address);
  if (path.empty()) return address;
  std::string target = "unix:";
  for (const unsigned char byte : path) {
    if (absl::ascii_isalnum(byte)) {
      target += byte;
    } else {
      absl::StrAppend(&target, "%", absl::Hex(byte, absl::kZeroPad2));
    }
  }
  return target;
}

std::string GrpcTargetOfReplicas(const std::string& address) {
  if (address.starts_with("dns://") || IsUnixSocket(address))
    return GrpcTargetOf(address);
  std::set<Socket> sockets;
  if (IsList(address)) {
    // The name of a replica that is down may be missing for now.
    for (const std::string& entry : Entries(address)) {
      if (const std::set<Socket> found = Resolve(entry); !found.empty())
        sockets.insert(*found.begin());
    }
  }
  if (sockets.empty()) return "dns:///" + AuthorityOf(address);
  // A list is of one family, but IPv6 can spell the other.
  const bool ipv6 = sockets.rbegin()->ipv6;
  const auto spell = [&](std::string* out, const Socket& socket) {
    const std::string ip = socket.ipv6 ? socket.ip : "::ffff:" + socket.ip;
    absl::StrAppend(out, ipv6 ? "[" + ip + "]" : socket.ip, ":", socket.port);
  };
  return (ipv6 ? "ipv6:" : "ipv4:") + absl::StrJoin(sockets, ",", spell);
}

}  // namespace gatherd::internal
