#include "server/rpc/parse.h"

#include <optional>
#include <utility>

#include "base/status.h"
#include "google/protobuf/descriptor.h"
#include "proto/wire/field_reader.h"

namespace gatherd {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// Less than this, on the wire or parsed, is not worth accounting for.
constexpr int64_t kSmallMessageBytes = 32 << 10;
constexpr int64_t kBytesPerField = 64;
constexpr int64_t kMaxGrowth = 16;

// Bounds the memory that the message up to `end` takes, while it is parsed and
// after. Stops early past `limit`, and gives nothing for what is not proto3,
// such as a group, each of whose fields protobuf would keep. No message of ours
// contains its own type, so the recursion is shallow.
std::optional<int64_t> ParsedSize(wire::FieldReader& reader, uint64_t end,
                                  const Descriptor& type, int64_t limit) {
  int64_t size = 0;
  while (size <= limit && reader.position() < end && !reader.AtEnd()) {
    const std::optional<wire::Field> field = reader.Next();
    if (!field) return std::nullopt;
    size += kBytesPerField;
    const FieldDescriptor* known = type.FindFieldByNumber(field->number());
    if (field->type() == wire::kLengthDelimited && known != nullptr &&
        known->message_type() != nullptr) {
      const std::optional<int64_t> inner =
          ParsedSize(reader, reader.position() + field->size,
                     *known->message_type(), limit - size);
      if (!inner) return std::nullopt;
      size += *inner;
      continue;
    }
    if (!reader.Read(field->size, [](auto /*skipped*/) {})) return std::nullopt;
    const auto length = static_cast<int64_t>(field->size);
    if (known != nullptr && known->is_packable()) {
      size += 9 * length;  // A byte can be a 64-bit number.
    } else if (known == nullptr || known->name() != "chunk") {
      size += 2 * length;
    }
  }
  return size;
}

}  // namespace

absl::StatusOr<Parsed> Parse(wire::Slices bytes,
                             google::protobuf::Message& message,
                             const Frontend& frontend) {
  Parsed parsed;
  if (const int64_t length = wire::SizeOf(bytes);
      length >= kSmallMessageBytes) {
    const int64_t limit = kMaxGrowth * frontend.options.max_message_size;
    wire::FieldReader reader(bytes);
    const std::optional<int64_t> bound =
        ParsedSize(reader, length, *message.GetDescriptor(), limit);
    if (!bound) return wire::MalformedError(message);
    const int64_t size = *bound;
    GATHERD_RETURN_IF_ERROR(CheckLimit("bytes or more in the parsed message",
                                       size, limit,
                                       "16 times --max-message-size"));
    // Nothing touches this buffer, so it costs no pages.
    if (size >= kSmallMessageBytes) {
      GATHERD_ASSIGN_OR_RETURN(parsed.reservation,
                               frontend.engine.pool.Allocate(size));
    }
  }
  GATHERD_ASSIGN_OR_RETURN(parsed.chunk,
                           wire::Decode(std::move(bytes), message));
  return parsed;
}

}  // namespace gatherd
