#include "server/access/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/text_file.h"

namespace gatherd {
namespace {

Tokens::Digest Hash(absl::string_view token) {
  Tokens::Digest digest;
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
         digest.data());
  return digest;
}

// No error may quote `text`.
absl::StatusOr<std::vector<Tokens::Digest>> HashLines(
    absl::string_view text, const std::string& origin) {
  std::vector<Tokens::Digest> digests;
  for (const absl::string_view line :
       absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const absl::string_view token = absl::StripAsciiWhitespace(line);
    if (!std::ranges::all_of(token, absl::ascii_isgraph))
      return absl::InvalidArgumentError(
          origin + ": a token must be printable ASCII without spaces");
    digests.push_back(Hash(token));
  }
  if (digests.empty())
    return absl::InvalidArgumentError(origin + ": it has no token");
  return digests;
}

}  // namespace

absl::Status Tokens::Load() {
  Grants grants;
  // The last match counts, so a token of both kinds can only read.
  GATHERD_RETURN_IF_ERROR(Add(writers_, Access::kWrite, grants));
  GATHERD_RETURN_IF_ERROR(Add(readers_, Access::kRead, grants));
  GATHERD_RETURN_IF_ERROR(Add(shards_, Access::kRead, grants));
  const MutexLock lock(mutex_);
  grants_.swap(grants);
  return absl::OkStatus();
}

absl::Status Tokens::Add(const TokenSource& source, Access access,
                         Grants& grants) {
  const auto add = [&](absl::string_view text, const std::string& origin) {
    GATHERD_ASSIGN_OR_RETURN(const std::vector<Digest> digests,
                             HashLines(text, origin));
    for (const Digest& digest : digests) grants.emplace_back(digest, access);
    return absl::OkStatus();
  };
  if (!source.token.empty()) {
    GATHERD_RETURN_IF_ERROR(add(source.token, access == Access::kWrite
                                                  ? "GATHERD_TOKEN"
                                                  : "GATHERD_READ_TOKEN"));
  }
  if (source.file.empty()) return absl::OkStatus();
  GATHERD_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(source.file));
  return add(text, source.file);
}

std::optional<Tokens::Digest> Tokens::Parse(absl::string_view authorization) {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return std::nullopt;
  return Hash(absl::StripAsciiWhitespace(authorization.substr(kScheme.size())));
}

absl::StatusOr<Access> Tokens::Check(
    const std::optional<Digest>& presented) const {
  if (!required()) return Access::kWrite;
  if (!presented) {
    return absl::UnauthenticatedError(
        "the server needs a token, sent as \"authorization: Bearer TOKEN\"");
  }
  std::optional<Access> granted;
  const MutexLock lock(mutex_);
  for (const auto& [digest, access] : grants_) {
    if (CRYPTO_memcmp(digest.data(), presented->data(), digest.size()) == 0)
      granted = access;
  }
  if (!granted) return absl::UnauthenticatedError("the token is not valid");
  return *granted;
}

}  // namespace gatherd
