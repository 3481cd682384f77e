#ifndef GATHERD_BASE_EVENT_FD_H_
#define GATHERD_BASE_EVENT_FD_H_

#include <sys/eventfd.h>

#include <cerrno>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace gatherd {

// A descriptor that turns readable once it is set, to end another
// thread's poll. Thread-safe.
class EventFd {
 public:
  static absl::StatusOr<EventFd> Create() {
    EventFd event;
    event.fd_ = UniqueFd(eventfd(0, EFD_CLOEXEC));
    if (event.fd_.valid()) return event;
    return absl::ErrnoToStatus(errno, "cannot make an eventfd");
  }

  void Set() const { eventfd_write(fd_.get(), 1); }
  // It must be set.
  void Reset() const {
    eventfd_t count = 0;
    eventfd_read(fd_.get(), &count);
  }
  int fd() const { return fd_.get(); }

 private:
  UniqueFd fd_;
};

}  // namespace gatherd

#endif  // GATHERD_BASE_EVENT_FD_H_
