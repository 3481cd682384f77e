#include "server/access/endpoint.h"

#include <grp.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace gatherd {
namespace {

bool IsLoopback(const sockaddr* address) {
  if (address->sa_family == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(
        &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  const in_addr ip = reinterpret_cast<const sockaddr_in*>(address)->sin_addr;
  return ntohl(ip.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

absl::StatusOr<bool> IsLocal(absl::string_view host) {
  const std::string name(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), nullptr, nullptr, &found))
    return absl::InvalidArgumentError(gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found,
                                                             freeaddrinfo);
  while (found != nullptr && IsLoopback(found->ai_addr)) found = found->ai_next;
  return found == nullptr;
}

}  // namespace

absl::StatusOr<Endpoint> Endpoint::Parse(const std::string& address) {
  absl::string_view rest = address;
  const bool is_unix = absl::ConsumePrefix(&rest, "unix://") ||
                       absl::ConsumePrefix(&rest, "unix:");
  if (is_unix && !rest.empty())
    return Endpoint{.address = address, .path = std::string(rest)};

  const std::string context = "cannot listen on " + Quote(address);
  const size_t colon = rest.rfind(':');
  uint32_t port = 0;
  if (colon == absl::string_view::npos ||
      !absl::SimpleAtoi(rest.substr(colon + 1), &port) || port > UINT16_MAX) {
    return absl::InvalidArgumentError(context +
                                      ": it is not HOST:PORT or unix:PATH");
  }
  const std::string host(rest.substr(0, colon));
  const absl::StatusOr<bool> local = IsLocal(host);
  if (!local.ok()) return WithContext(context, local.status());
  return Endpoint{.address = address, .host = host, .local = *local};
}

absl::Status Endpoint::ShareWith(const std::string& group) const {
  gid_t id = 0;
  if (const ::group* entry = getgrnam(group.c_str())) {
    id = entry->gr_gid;
  } else if (!absl::SimpleAtoi(group, &id)) {
    return absl::NotFoundError("--socket-group: there is no group " +
                               Quote(group));
  }
  if (chown(path.c_str(), static_cast<uid_t>(-1), id) == 0 &&
      chmod(path.c_str(), S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP) == 0) {
    return absl::OkStatus();
  }
  return absl::ErrnoToStatus(
      errno, absl::StrCat("cannot give ", path, " to group ", Quote(group)));
}

}  // namespace gatherd
