#ifndef GATHERD_CLIENT_CPP_INTERNAL_CONNECTIONS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_CONNECTIONS_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "client/cpp/internal/chore.h"
#include "client/cpp/internal/connection.h"

namespace gatherd::internal {

// The few connections that a client's calls share. Small calls keep together,
// so that they leave together, and away from bulk transfers. All but the first
// close when they lie idle. Thread-safe.
class Connections {
 public:
  // More input than this makes a call bulk.
  static constexpr int64_t kLargestSmallInput = 256 << 10;

  // One call's use of a connection.
  class Place {
   public:
    // `accelerator` is empty unless the call computes on one.
    Place(Connections& connections, int64_t input_bytes,
          const std::string& accelerator = "");
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place();

    // Waits until the connection has room for the call, which it may have
    // already.
    Task<absl::Status> Enter(Patience& patience);

    bool entered() const { return entered_; }
    Connection& connection() const { return *connection_; }

   private:
    Connections& connections_;
    const bool bulk_;
    const int places_;
    int number_ = 0;
    std::shared_ptr<Connection> connection_;
    bool entered_ = false;
  };

  explicit Connections(const Destination& destination);

  void Close();

 private:
  struct Slot {
    std::shared_ptr<Connection> connection;
    int calls = 0;
    int bulk_calls = 0;
    int idle_seconds = 0;
    std::string accelerator;  // The last that one of its calls named.
  };

  int ChooseForSmall(const std::string& accelerator) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int ChooseForBulk() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CloseIdle();

  const Destination destination_;
  Mutex mutex_;
  std::shared_ptr<Replicas> replicas_ ABSL_GUARDED_BY(mutex_);
  std::array<Slot, 4> slots_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::unique_ptr<Chore> closer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_CONNECTIONS_H_
