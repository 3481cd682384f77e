#ifndef GATHERD_CLIENT_CPP_INTERNAL_ROUTES_H_
#define GATHERD_CLIENT_CPP_INTERNAL_ROUTES_H_

#include <memory>
#include <type_traits>
#include <utility>

#include "base/status.h"
#include "client/cpp/internal/connections.h"
#include "client/cpp/internal/nearby_server.h"
#include "client/cpp/internal/relay.h"
#include "client/cpp/internal/retry.h"

namespace gatherd::internal {

// One way to the server.
struct Route {
  Route(const Destination& destination, bool is_local)
      : connections(destination),
        control({destination.endpoint, destination.dialer}),
        is_local(is_local) {}

  Connections connections;
  Connection control;  // For the calls that the lease and the arena hold.
  const bool is_local;
};

// One process's two routes: the local channel, and the network. The second is
// gRPC, or in a forked child a relay. Thread-safe.
class Routes {
 public:
  // `endpoint` and `nearby` must outlive it.
  Routes(const Endpoint& endpoint, bool replicas, NearbyServer& nearby,
         const std::string& relay_program)
      : nearby_(nearby),
        relay_(relay_program, endpoint, replicas),
        local_({endpoint, &nearby}, /*is_local=*/true),
        network_({endpoint, MayUseGrpc() ? nullptr : &relay_, replicas},
                 /*is_local=*/false) {}

  Route& network() { return network_; }

  // Runs `attempt`, which gives a Task for a Route, on the local one. If that
  // is not to be had, it takes the network.
  template <typename Attempt>
  std::invoke_result_t<Attempt, Route&> Take(Attempt attempt) {
    if (nearby_.reachable()) {
      auto result = co_await attempt(local_);
      if (ReasonOf(StatusOf(result)) != Reason::kNoLocalChannel)
        co_return std::move(result);
      nearby_.MarkLost();
    }
    co_return co_await attempt(network_);
  }

  // Ends the user's calls, and then all else.
  void CloseConnections() {
    local_.connections.Close();
    network_.connections.Close();
  }
  void Close() {
    local_.control.Close();
    network_.control.Close();
    relay_.Stop();
  }

 private:
  NearbyServer& nearby_;
  Relay relay_;
  Route local_;
  Route network_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_ROUTES_H_
