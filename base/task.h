// Coroutines, so that a request reads from top to bottom although it never
// holds a thread while it waits.

#ifndef GATHERD_BASE_TASK_H_
#define GATHERD_BASE_TASK_H_

#include <atomic>
#include <coroutine>
#include <exception>
#include <future>
#include <utility>

#include "base/status.h"

namespace gatherd {

// The compiler looks these members up by name.
// NOLINTBEGIN(readability-identifier-naming,readability-convert-member-functions-to-static)

// A coroutine that starts as soon as it has been called, and frees itself when
// it ends. It must not start inside that call: GCC's code for the call touches
// the frame once more on its way out, by when another thread may have the
// coroutine.
class Detached {
 public:
  struct promise_type {
    Detached get_return_object() {
      return Detached(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };

  Detached(Detached&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Detached() {
    if (handle_) handle_.resume();
  }

 private:
  explicit Detached(std::coroutine_handle<> handle) : handle_(handle) {}

  std::coroutine_handle<> handle_;
};

// A coroutine that starts when it is awaited, and yields a T. Its caller goes
// on on whichever thread it ends.
template <typename T>
class [[nodiscard]] Task {
 public:
  struct promise_type {
    struct ResumeCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(
          std::coroutine_handle<promise_type> self) noexcept {
        promise_type& promise = self.promise();
        if (promise.other_has_arrived.exchange(true)) return promise.caller;
        return std::noop_coroutine();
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
    // Of the task's end and its caller's suspension, the later goes on. So a
    // loop over tasks that never wait does not grow the stack, which it would
    // where the compiler makes no tail calls, as under a sanitizer.
    std::atomic<bool> other_has_arrived = false;
    T result = T();
  };

  Task(Task&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  bool await_suspend(std::coroutine_handle<> caller) {
    promise_type& promise = handle_.promise();
    promise.caller = caller;
    handle_.resume();
    return !promise.other_has_arrived.exchange(true);
  }
  T await_resume() { return std::move(handle_.promise().result); }

 private:
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

// NOLINTEND(readability-identifier-naming,readability-convert-member-functions-to-static)

// Runs a task that never suspends.
template <typename T>
T RunInline(Task<T> task) {
  if (task.await_suspend(std::noop_coroutine())) std::terminate();
  return task.await_resume();
}

// Runs a task and blocks until it ends. Never for a thread that serves
// requests.
template <typename T>
T BlockOn(Task<T> task) {
  std::promise<T> promise;
  std::future<T> result = promise.get_future();
  [](Task<T> owned, std::promise<T> out) -> Detached {
    out.set_value(co_await owned);
  }(std::move(task), std::move(promise));
  return result.get();
}

}  // namespace gatherd

// As the macros of base/status.h, for coroutines.
#define GATHERD_CO_RETURN_IF_ERROR(expression)                          \
  if (absl::Status gatherd_status = (expression); !gatherd_status.ok()) \
  co_return gatherd_status

#define GATHERD_CO_ASSIGN_OR_RETURN(target, expression) \
  GATHERD_CO_ASSIGN_VIA_(GATHERD_UNIQUE_(__LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GATHERD_CO_ASSIGN_VIA_(result, target, expression) \
  auto result = (expression);                              \
  if (!result.ok()) co_return std::move(result).status();  \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // GATHERD_BASE_TASK_H_
