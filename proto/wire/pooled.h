#ifndef GATHERD_PROTO_WIRE_POOLED_H_
#define GATHERD_PROTO_WIRE_POOLED_H_

#include <memory>

#include "google/protobuf/arena.h"

namespace gatherd::wire {

// A message whose parts come from one pool. A program has several small
// messages per step, and allocating each alone costs more than planning the
// step.
template <typename Message>
class Pooled {
 public:
  Message& operator*() const { return *message_; }
  Message* operator->() const { return message_; }

 private:
  static google::protobuf::ArenaOptions Options() {
    google::protobuf::ArenaOptions options;
    options.start_block_size = 1024;
    return options;
  }

  std::unique_ptr<google::protobuf::Arena> pool_ =
      std::make_unique<google::protobuf::Arena>(Options());
  Message* message_ = Message::default_instance().New(pool_.get());
};

}  // namespace gatherd::wire

#endif  // GATHERD_PROTO_WIRE_POOLED_H_
