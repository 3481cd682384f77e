#ifndef GATHERD_BASE_GATE_H_
#define GATHERD_BASE_GATE_H_

#include <pthread.h>

#include <atomic>

namespace gatherd {

// A std::shared_mutex at which a writer waits only for the readers that are
// inside. With the standard one, readers that overlap would keep it out for
// ever. No thread may enter twice.
class Gate {
 public:
  Gate() = default;
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { pthread_rwlock_destroy(&lock_); }

  void lock() {
    ++writers_;
    pthread_rwlock_wrlock(&lock_);
  }
  void unlock() {
    pthread_rwlock_unlock(&lock_);
    --writers_;
  }
  void lock_shared() { pthread_rwlock_rdlock(&lock_); }
  void unlock_shared() { pthread_rwlock_unlock(&lock_); }

  // Whether one is inside, or waits.
  bool has_writer() const { return writers_ > 0; }

 private:
  pthread_rwlock_t lock_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  std::atomic<int> writers_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_BASE_GATE_H_
