// Checks the dates of PEM certificates, which gRPC 1.51 never blames for a
// failed handshake. Text without a certificate passes.

#ifndef GATHERD_BASE_CERTIFICATES_H_
#define GATHERD_BASE_CERTIFICATES_H_

#include <string>

#include "absl/status/status.h"

namespace gatherd {

// Fails if a certificate of the chain has expired, or is not valid yet.
absl::Status CheckDatesOfChain(const std::string& pem);

// Fails only if that is so of them all, since bundles of authorities often keep
// old ones.
absl::Status CheckDatesOfAuthorities(const std::string& pem);

}  // namespace gatherd

#endif  // GATHERD_BASE_CERTIFICATES_H_
