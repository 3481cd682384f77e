#ifndef GATHERD_BASE_OPERATION_H_
#define GATHERD_BASE_OPERATION_H_

#include <atomic>
#include <coroutine>
#include <cstdint>

namespace gatherd {

// A read or a write that a coroutine can await, yielding whether it worked. The
// coroutine may do other work between starting the operation and awaiting it.
// One that was never started counts as having succeeded.
class Operation {
 public:
  virtual ~Operation() = default;

  // Returns the tag to start a gRPC operation with.
  void* Start() {
    starts_.store(starts() + 1, std::memory_order_relaxed);
    state_ = State::kRunning;
    return this;
  }

  // Any thread may watch these two.
  bool running() const { return state_ != State::kDone; }
  int64_t starts() const { return starts_.load(std::memory_order_relaxed); }

  // Whether the queue's other work is to come before its completions.
  bool yields() const { return yields_; }
  void set_yields() { yields_ = true; }

  // Called by the thread that takes the tag from the queue.
  virtual void Complete(bool ok) {
    ok_ = ok;
    if (state_.exchange(State::kDone) == State::kAwaited) waiter_.resume();
  }

  // The compiler looks these members up by name.
  // NOLINTBEGIN(readability-identifier-naming)
  struct Awaiter {
    bool await_ready() const { return operation->state_ == State::kDone; }
    bool await_suspend(std::coroutine_handle<> waiter) const {
      operation->waiter_ = waiter;
      State running = State::kRunning;
      return operation->state_.compare_exchange_strong(running,
                                                       State::kAwaited);
    }
    bool await_resume() const { return operation->ok_; }

    Operation* operation;
  };
  // NOLINTEND(readability-identifier-naming)
  Awaiter Wait() { return {this}; }

 private:
  enum class State : char { kRunning, kAwaited, kDone };

  std::atomic<State> state_ = State::kDone;
  std::atomic<int64_t> starts_ = 0;
  std::atomic<bool> yields_ = false;
  std::coroutine_handle<> waiter_;
  bool ok_ = true;
};

}  // namespace gatherd

#endif  // GATHERD_BASE_OPERATION_H_
