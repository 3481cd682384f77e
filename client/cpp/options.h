#ifndef GATHERD_CLIENT_CPP_OPTIONS_H_
#define GATHERD_CLIENT_CPP_OPTIONS_H_

#include <chrono>
#include <functional>
#include <optional>

namespace gatherd {

struct ClientOptions {
  // The longest that one call may take, retries included.
  std::optional<std::chrono::duration<double>> timeout = std::nullopt;

  // Whether to pass tensors through shared memory if the server is on this
  // host.
  bool shared_memory = true;

  // Polled about ten times a second, on the calling thread, while a call lasts.
  // Returning true cancels that call.
  std::function<bool()> interrupted = nullptr;
};

}  // namespace gatherd

#endif  // GATHERD_CLIENT_CPP_OPTIONS_H_
