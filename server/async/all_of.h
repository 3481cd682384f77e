#ifndef GATHERD_SERVER_ASYNC_ALL_OF_H_
#define GATHERD_SERVER_ASYNC_ALL_OF_H_

#include <memory>
#include <utility>
#include <vector>

#include "base/operation.h"
#include "base/task.h"

namespace gatherd {

// Starts the tasks in order, each as soon as the one before waits, and yields
// all their results.
template <typename T>
Task<std::vector<T>> AllOf(std::vector<Task<T>> tasks) {
  std::vector<T> results(tasks.size());
  Operation all;
  // The last copy of this to go completes it.
  std::shared_ptr<void> running(all.Start(),
                                [&all](void* /*tag*/) { all.Complete(true); });
  for (size_t n = 0; n < tasks.size(); ++n) {
    [](Task<T>& task, T& result,
       std::shared_ptr<void> /*running*/) -> Detached {
      result = co_await task;
    }(tasks[n], results[n], running);
  }
  running.reset();
  co_await all.Wait();
  co_return std::move(results);
}

}  // namespace gatherd

#endif  // GATHERD_SERVER_ASYNC_ALL_OF_H_
