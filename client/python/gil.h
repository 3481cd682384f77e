// Takes and drops Python's global lock. While the interpreter shuts down, it
// ends a daemon thread that asks for the lock by unwinding it, which would
// abort the process in a destructor. These park the thread instead, as
// Python 3.14 does.

#ifndef GATHERD_CLIENT_PYTHON_GIL_H_
#define GATHERD_CLIENT_PYTHON_GIL_H_

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

namespace gatherd {

inline auto OrPark(const auto& take_lock) {
  try {
    return take_lock();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

// Any thread may make one, whether or not it has the lock.
class GilHeld {
 public:
  GilHeld() = default;
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;
  ~GilHeld() { PyGILState_Release(state_); }

 private:
  const PyGILState_STATE state_ = OrPark(PyGILState_Ensure);
};

// Likewise.
class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  ~GilReleased() {
    if (thread_ != nullptr) OrPark([this] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* const thread_ =
      PyGILState_Check() != 0 ? PyEval_SaveThread() : nullptr;
};

}  // namespace gatherd

#endif  // GATHERD_CLIENT_PYTHON_GIL_H_
