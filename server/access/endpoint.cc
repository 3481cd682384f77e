#include "server/access/endpoint.h"

#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/socket.h"
#include "base/status.h"

namespace gatherd {
namespace {

bool IsLoopback(const IpAddress& ip) {
  if (ip.is_ipv6()) return IN6_IS_ADDR_LOOPBACK(&ip.v6.sin6_addr);
  return ntohl(ip.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

absl::StatusOr<std::vector<IpAddress>> Resolve(absl::string_view host) {
  const std::string name(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), nullptr, nullptr, &found))
    return absl::InvalidArgumentError(gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found,
                                                             freeaddrinfo);
  std::vector<IpAddress> ips;
  // Each comes once for each kind of socket, and for each line of /etc/hosts.
  for (std::set<absl::string_view> seen; found != nullptr;
       found = found->ai_next) {
    const auto* bytes = reinterpret_cast<const char*>(found->ai_addr);
    if (seen.emplace(bytes, found->ai_addrlen).second)
      std::memcpy(&ips.emplace_back().v6, bytes, found->ai_addrlen);
  }
  return ips;
}

absl::StatusOr<Endpoint> ParseAddress(const std::string& address) {
  if (const std::string path = UnixPathOf(address); !path.empty()) {
    GATHERD_RETURN_IF_ERROR(CheckUnixPath(path));
    return Endpoint{.address = address, .path = path};
  }
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > UINT16_MAX)
    return absl::InvalidArgumentError("it is not HOST:PORT or unix:PATH");
  Endpoint endpoint{.address = address,
                    .host = address.substr(0, colon),
                    .port = static_cast<uint16_t>(port)};
  GATHERD_ASSIGN_OR_RETURN(endpoint.ips, Resolve(endpoint.host));
  return endpoint;
}

}  // namespace

absl::StatusOr<Endpoint> Endpoint::Parse(const std::string& address) {
  absl::StatusOr<Endpoint> endpoint = ParseAddress(address);
  if (endpoint.ok()) return endpoint;
  return WithContext("cannot listen on " + Quote(address), endpoint.status());
}

bool Endpoint::is_local() const { return std::ranges::all_of(ips, IsLoopback); }

}  // namespace gatherd
