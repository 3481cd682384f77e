#include "server/worker/protocol.h"

#include <type_traits>
#include <utility>

namespace gatherd::worker {
namespace {

// Walks a message field by field. `Direction` says whether each goes out or
// comes in, so that the layout is written once.
template <typename Direction>
class Archive : public Direction {
 public:
  using Direction::Direction;

  template <typename... Fields>
  void Move(Fields&... fields) {
    (MoveOne(fields), ...);
  }

 private:
  template <typename T>
  void MoveOne(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      this->Bytes(reinterpret_cast<char*>(&value), sizeof(value));
    } else {
      auto size = static_cast<uint32_t>(value.size());
      Move(size);
      value.resize(size);
      for (auto& element : value) Move(element);
    }
  }

  void MoveOne(Affine& affine) { Move(affine.constant, affine.strides); }
  void MoveOne(Lookup& lookup) {
    Move(lookup.table.narrow, lookup.position, lookup.scale);
  }
  void MoveOne(Formula& formula) { Move(formula.affine, formula.lookups); }

  void MoveOne(Plan& plan) {
    bool masked = plan.mask.has_value();
    Move(plan.type.dtype, plan.type.shape, plan.offset, plan.guards, masked);
    if (masked) plan.mask.emplace(Buffer(), Buffer());
  }

  void MoveOne(Command& command) {
    Move(command.kind, command.buffer, command.size, command.plan,
         command.tables, command.range, command.keep, command.frees);
  }

  void MoveOne(Reply& reply) {
    absl::StatusCode code = reply.status.code();
    std::string message(reply.status.message());
    Move(code, message, reply.memory);
    reply.status = absl::Status(code, message);
  }
};

struct Out {
  void Bytes(const char* data, size_t size) { bytes.append(data, size); }

  std::string bytes;
};

struct In {
  explicit In(absl::string_view bytes) : rest(bytes) {}
  void Bytes(char* data, size_t size) {
    rest.remove_prefix(rest.copy(data, size));
  }

  absl::string_view rest;
};

template <typename Message>
std::string Write(Message& message) {
  Archive<Out> archive;
  archive.Move(message);
  return std::move(archive.bytes);
}

template <typename Message>
Message Read(absl::string_view bytes) {
  Message message;
  Archive<In>(bytes).Move(message);
  return message;
}

}  // namespace

std::string Encode(Command command) { return Write(command); }
std::string Encode(Reply reply) { return Write(reply); }
Command DecodeCommand(absl::string_view bytes) { return Read<Command>(bytes); }
Reply DecodeReply(absl::string_view bytes) { return Read<Reply>(bytes); }

}  // namespace gatherd::worker
