// Lets a load test that is stopped still report what it has measured.

#ifndef GATHERD_CLIENT_CLI_LOAD_INTERRUPT_H_
#define GATHERD_CLIENT_CLI_LOAD_INTERRUPT_H_

#include <atomic>
#include <csignal>

namespace gatherd::cli {

// A signal handler can reach nothing but a static.
inline std::atomic<bool>& InterruptFlag() {
  static constinit std::atomic<bool> flag = false;
  return flag;
}

inline bool Interrupted() { return InterruptFlag(); }

// From now on, the first SIGINT or SIGTERM only makes Interrupted() true.
inline void CatchInterrupt() {
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { InterruptFlag() = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM})
    sigaction(signal, &action, nullptr);
}

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_INTERRUPT_H_
