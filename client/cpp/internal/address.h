// The forms of address: "host:port", "unix:path", and for replicas either
// "host:port,host:port" or "dns:///name:port". Those functions that need to
// resolve a name wait for the system's resolver.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_ADDRESS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_ADDRESS_H_

#include <string>

#include "absl/status/status.h"

namespace gatherd::internal {

absl::Status CheckAddress(const std::string& address);

bool IsUnixSocket(const std::string& address);

// Whether it has one of the two forms for replicas.
bool NamesReplicas(const std::string& address);

// An IPv4 and an IPv6 address count as one machine, as do all loopback ones.
bool ResolvesToSeveralMachines(const std::string& address);

// Whether some socket is known to be reached through both.
bool ShareAServer(const std::string& first, const std::string& second);

// The first "host:port".
std::string AuthorityOf(const std::string& address);

// What to call one server before gRPC, which reads an address as a URL.
std::string GrpcTargetOf(const std::string& address);

// What to call the replicas before gRPC, whose lists hold only IP addresses.
std::string GrpcTargetOfReplicas(const std::string& address);

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_ADDRESS_H_
