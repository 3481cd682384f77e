#ifndef GATHERD_SERVER_ACCESS_TOKENS_H_
#define GATHERD_SERVER_ACCESS_TOKENS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/mutex.h"

namespace gatherd {

enum class Access : uint8_t { kRead, kWrite };

// Where the tokens of one kind come from. Either may be empty.
struct TokenSource {
  std::string file;  // One token on each line.
  std::string token;

  bool empty() const { return file.empty() && token.empty(); }
};

// The tokens that the server accepts. It keeps only their hashes. Thread-safe.
class Tokens {
 public:
  using Digest = std::array<unsigned char, 32>;

  // Those of other `shards` can read, but do not make a token required.
  Tokens(TokenSource writers, TokenSource readers, TokenSource shards)
      : writers_(std::move(writers)),
        readers_(std::move(readers)),
        shards_(std::move(shards)) {}

  bool required() const { return !writers_.empty() || !readers_.empty(); }

  // Reads the sources, at first or again. If it fails, the old tokens stay.
  absl::Status Load();

  // Hashes the token in the value of an `authorization` header, if it has one.
  static std::optional<Digest> Parse(absl::string_view authorization);

  // UNAUTHENTICATED if a token is required and this is none of them.
  absl::StatusOr<Access> Check(const std::optional<Digest>& presented) const;

 private:
  using Grants = std::vector<std::pair<Digest, Access>>;

  static absl::Status Add(const TokenSource& source, Access access,
                          Grants& grants);

  const TokenSource writers_;
  const TokenSource readers_;
  const TokenSource shards_;
  mutable Mutex mutex_;
  Grants grants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ACCESS_TOKENS_H_
