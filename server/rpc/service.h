#ifndef GATHERD_SERVER_RPC_SERVICE_H_
#define GATHERD_SERVER_RPC_SERVICE_H_

#include <memory>

#include "server/engine/engine.h"

namespace grpc {
class ServerBuilder;
class ServerCompletionQueue;
}  // namespace grpc

namespace gatherd {

// Accepts the calls of TensorService and Health, and runs each as a coroutine.
// gRPC's own health service would add polling threads, which double the time of
// a small call.
class Service {
 public:
  static std::unique_ptr<Service> Create(Engine& engine);

  virtual ~Service() = default;

  virtual void RegisterWith(grpc::ServerBuilder& builder) = 0;

  // Starts accepting calls on `queue`, whose tags are all Operations.
  virtual void Accept(grpc::ServerCompletionQueue& queue) = 0;

  // Whether large work is under way on other threads.
  virtual bool busy() const = 0;

  // After the server's shutdown, waits until no coroutine can use a queue.
  virtual void Join() = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_SERVICE_H_
