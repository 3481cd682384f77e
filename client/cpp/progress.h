#ifndef GATHERD_CLIENT_CPP_PROGRESS_H_
#define GATHERD_CLIENT_CPP_PROGRESS_H_

#include <cstdint>
#include <functional>

namespace gatherd {

// For ClientOptions::progress: draws a bar on stderr, and erases it at the end.
// Null if stderr is no terminal.
std::function<void(int64_t, int64_t)> TerminalProgress();

}  // namespace gatherd

#endif  // GATHERD_CLIENT_CPP_PROGRESS_H_
