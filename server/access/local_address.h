#ifndef GATHERD_SERVER_ACCESS_LOCAL_ADDRESS_H_
#define GATHERD_SERVER_ACCESS_LOCAL_ADDRESS_H_

#include <string>

#include "absl/strings/string_view.h"
#include "base/mutex.h"
#include "base/process.h"
#include "base/random_id.h"

namespace gatherd {

// Where the local channel is. Any local user can find its socket, so that asks
// for a key, which only those learn whom a listener has let in. Thread-safe.
class LocalAddress {
 public:
  const std::string& space() const { return space_; }

  // In the abstract namespace, less the leading zero byte.
  const std::string& socket() const { return socket_; }

  std::string key() const;
  bool IsKey(absl::string_view presented) const;

  // For when the listeners may refuse somebody whom they once let in.
  void ChangeKey();

 private:
  const std::string space_ = SocketSpace();
  const std::string socket_ = "gatherd-" + RandomId();
  mutable Mutex mutex_;
  std::string key_ ABSL_GUARDED_BY(mutex_) = RandomId();
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ACCESS_LOCAL_ADDRESS_H_
