// Coroutines over gRPC's completion queues, so that a handler reads from top to
// bottom although it never blocks a thread.

#ifndef GATHERD_SERVER_RPC_COROUTINE_H_
#define GATHERD_SERVER_RPC_COROUTINE_H_

#include <atomic>
#include <coroutine>
#include <cstdint>
#include <exception>
#include <utility>

namespace gatherd {

// The compiler looks these members up by name.
// NOLINTBEGIN(readability-identifier-naming,readability-convert-member-functions-to-static)

// A coroutine that starts at once and frees itself when it ends.
struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

// A coroutine that starts when it is awaited, and yields a T.
template <typename T>
class [[nodiscard]] Task {
 public:
  struct promise_type {
    struct ResumeCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(
          std::coroutine_handle<promise_type> self) noexcept {
        return self.promise().caller;
      }
    };

    Task get_return_object() {
      return Task(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_always initial_suspend() { return {}; }
    ResumeCaller final_suspend() noexcept { return {}; }
    void return_value(T value) { result = std::move(value); }
    void unhandled_exception() { std::terminate(); }

    std::coroutine_handle<> caller = nullptr;
    T result = T();
  };

  Task(Task&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    return handle_;
  }
  T await_resume() { return std::move(handle_.promise().result); }

 private:
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

// A completion-queue tag that a coroutine can await, yielding gRPC's `ok`. The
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

  // Called by the thread that takes the tag from the queue.
  virtual void Complete(bool ok) {
    ok_ = ok;
    if (state_.exchange(State::kDone) == State::kAwaited) waiter_.resume();
  }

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
  Awaiter Wait() { return {this}; }

 private:
  enum class State : char { kRunning, kAwaited, kDone };

  std::atomic<State> state_ = State::kDone;
  std::atomic<int64_t> starts_ = 0;
  std::coroutine_handle<> waiter_;
  bool ok_ = true;
};

// NOLINTEND(readability-identifier-naming,readability-convert-member-functions-to-static)

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_COROUTINE_H_
