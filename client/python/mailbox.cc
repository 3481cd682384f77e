// Asynchronous calls for an event loop. The client's threads never take the
// GIL: they leave each result in a mailbox, whose descriptor the loop watches.

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <utility>
#include <vector>

#include "base/event_fd.h"
#include "base/mutex.h"
#include "client/python/results.h"

namespace gatherd {
namespace {

// Gives the result, or raises.
using Delivery = std::move_only_function<nb::object()>;

// One call. Its result is there once the mailbox has given its number.
struct PendingCall {
  uint64_t number;
  std::stop_source stop = {};
  std::shared_ptr<Delivery> delivery = std::make_shared<Delivery>();
};

class Mailbox {
 public:
  int fd() const { return shared_->arrived.fd(); }

  // The numbers of the calls that have ended since the last time.
  std::vector<uint64_t> Take() {
    const MutexLock lock(shared_->mutex);
    if (!shared_->ended.empty()) shared_->arrived.Reset();
    return std::exchange(shared_->ended, {});
  }

  // `start` gets a client and the callback for one of its asynchronous methods.
  PendingCall Start(const Client& client, const auto& start) {
    PendingCall call{++last_number_};
    start(client.With({client.limits().timeout, call.stop.get_token()}),
          [shared = shared_, number = call.number,
           delivery = call.delivery](auto result) {
            *delivery = [result = std::move(result)] mutable {
              return ResultToPython(std::move(result));
            };
            shared->Post(number);
          });
    return call;
  }

 private:
  struct Shared {
    void Post(uint64_t number) {
      const MutexLock lock(mutex);
      if (ended.empty()) arrived.Set();
      ended.push_back(number);
    }

    const EventFd arrived = RaiseIfError(EventFd::Create());
    Mutex mutex;
    std::vector<uint64_t> ended ABSL_GUARDED_BY(mutex);
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  uint64_t last_number_ = 0;
};

// Binds a method whose callback is its last argument.
template <typename... Arguments, typename Method>
auto Starting(Method method) {
  return [method](Mailbox& self, const Client& client, Arguments... arguments) {
    return self.Start(client, [&](const Client& limited, auto done) {
      method(limited, std::move(arguments)..., std::move(done));
    });
  };
}

}  // namespace

void BindMailbox(nb::module_& module) {
  nb::class_<PendingCall>(module, "PendingCall")
      .def_ro("number", &PendingCall::number)
      .def("cancel", [](const PendingCall& self) { self.stop.request_stop(); })
      .def("result", [](const PendingCall& self) {
        return std::exchange(*self.delivery, nullptr)();
      });

  const auto explain = [](const Client& client, Transaction asked, auto done) {
    client.ExplainAsync(std::move(asked.exprs), std::move(asked.stores),
                        std::move(done), asked.to);
  };
  const auto fetch = [](const Client& client, Expr expr, auto to, auto done) {
    client.RunAsync(
        {std::move(expr)}, {},
        [done = std::move(done)](absl::StatusOr<Outputs> outputs) {
          done(AsOne(std::move(outputs)));
        },
        to);
  };
  const auto drop = [](const Client& client, const auto& tensor, auto done) {
    client.DropAsync(tensor, std::move(done));
  };
  nb::class_<Mailbox>(module, "Mailbox")
      .def(nb::init<>())
      .def("fileno", &Mailbox::fd)
      .def("take", &Mailbox::Take)
      .def("run", Starting<Transaction>(std::mem_fn(&Client::TransactAsync)))
      .def("explain", Starting<Transaction>(explain))
      .def("fetch", Starting<Expr, std::optional<ToGpu>>(fetch), nb::arg(),
           nb::arg(), nb::arg().none())
      .def("open", Starting<std::string>(std::mem_fn(&Client::OpenAsync)))
      .def("tensors", Starting<>(std::mem_fn(&Client::TensorsAsync)))
      .def("drop", Starting<std::string>(drop))
      .def("drop", Starting<RemoteTensor>(drop))
      .def("devices", Starting<>(std::mem_fn(&Client::DevicesAsync)));
}

}  // namespace gatherd
