#ifndef GATHERD_CLIENT_CPP_INTERNAL_ARENA_H_
#define GATHERD_CLIENT_CPP_INTERNAL_ARENA_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "client/cpp/internal/connection.h"
#include "client/cpp/internal/mapping.h"

namespace gatherd::internal {

// The client's end of its shared memory. Thread-safe.
class Arena {
 public:
  // Returns null if there is none to be had for now.
  static Task<absl::StatusOr<std::shared_ptr<Arena>>> Open(Connection& control,
                                                           Patience& patience);

  Arena(std::unique_ptr<HeldCall> call, std::string id, UniqueFd socket);

  const std::string& id() const { return id_; }

  std::weak_ptr<const UniqueFd> socket() const { return socket_; }

  // That of one of the server's devices; empty if it has none of that name.
  Task<absl::StatusOr<std::string>> UuidOf(const std::string& device,
                                           Connection& connection,
                                           Patience& patience);

  // It goes back to the server with the last copy of `memory`.
  struct Block {
    uint64_t id = 0;
    Buffer memory;
    bool revocable = false;
  };

  // Gets a block for inputs. Its id is 0 if none is to be had, or worth having.
  Task<absl::StatusOr<Block>> Borrow(int64_t size, Connection& connection,
                                     Patience& patience);

  // Keeps one revocable block, which has served its request, for the next
  // Borrow.
  void KeepSpare(Block block);

  // Keeps the block of a request that got no answer from being lent again,
  // since the server may yet read it.
  void Quarantine(Block block);

  // Views a block that an answer has just named. The buffer may outlive the
  // arena and the server. Returns nothing if the block's memfd could not be
  // received or mapped.
  std::optional<Buffer> ViewResults(uint64_t block) {
    return View(block, Use::kResults);
  }

  // Whether the caller holds so many blocks of about this size that it seems to
  // keep them all. Fresh shared pages cost more than copying out of warm ones.
  bool IsHoarding(int64_t size);

 private:
  enum class Use : char { kInputs, kResults };
  class Loan;

  std::optional<Buffer> View(uint64_t block, Use use);
  void ReadNotices() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::unique_ptr<HeldCall> call_;  // The arena lasts as long as this.
  const std::string id_;
  const std::shared_ptr<const UniqueFd> socket_;

  Mutex mutex_;  // Also for reading from the socket.
  std::map<uint64_t, std::shared_ptr<Mapping>> mappings_
      ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::string> uuids_ ABSL_GUARDED_BY(mutex_);
  Block spare_ ABSL_GUARDED_BY(mutex_);
  std::vector<Block> quarantined_ ABSL_GUARDED_BY(mutex_);
  int64_t largest_small_ask_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_ARENA_H_
