#include "server/rpc/parse.h"

#include <utility>

#include "base/status.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace gatherd {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// Less than this, on the wire or parsed, is not worth accounting for.
constexpr int64_t kSmallMessageBytes = 32 << 10;
constexpr int64_t kBytesPerField = 64;
constexpr int64_t kMaxGrowth = 16;

// Bounds the memory that a message takes while it is parsed and after. Stops
// early past `limit`, or where the bytes are not protobuf. No message of ours
// contains its own type, so the recursion is shallow.
int64_t ParsedSize(CodedInputStream& input, const Descriptor& type,
                   int64_t limit) {
  int64_t size = 0;
  for (uint32_t tag = 0; size <= limit && (tag = input.ReadTag()) != 0;) {
    size += kBytesPerField;
    const FieldDescriptor* field =
        type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    // Proto3 has no groups, and protobuf would keep each field of one.
    if (WireFormatLite::GetTagWireType(tag) ==
        WireFormatLite::WIRETYPE_START_GROUP)
      return limit + 1;
    const bool has_length = WireFormatLite::GetTagWireType(tag) ==
                            WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    if (has_length && field != nullptr && field->message_type() != nullptr) {
      const CodedInputStream::Limit outer = input.ReadLengthAndPushLimit();
      size += ParsedSize(input, *field->message_type(), limit - size);
      input.PopLimit(outer);
      continue;
    }
    const int begin = input.CurrentPosition();
    if (!WireFormatLite::SkipField(&input, tag)) break;
    const int64_t length = input.CurrentPosition() - begin;
    if (field != nullptr && field->is_packable()) {
      size += 9 * length;  // A byte can be a 64-bit number.
    } else if (field == nullptr || field->name() != "chunk") {
      size += 2 * length;
    }
  }
  return size;
}

}  // namespace

absl::StatusOr<Parsed> Parse(grpc::ByteBuffer& bytes,
                             google::protobuf::Message& message,
                             const Frontend& frontend) {
  Parsed parsed;
  if (bytes.Length() >= kSmallMessageBytes) {
    const int64_t limit = kMaxGrowth * frontend.options.max_message_size;
    grpc::ProtoBufferReader reader(&bytes);
    CodedInputStream input(&reader);
    const int64_t size = ParsedSize(input, *message.GetDescriptor(), limit);
    GATHERD_RETURN_IF_ERROR(CheckLimit("bytes or more in the parsed message",
                                       size, limit,
                                       "16 times --max-message-size"));
    // Nothing touches this buffer, so it costs no pages.
    if (size >= kSmallMessageBytes) {
      GATHERD_ASSIGN_OR_RETURN(parsed.reservation,
                               frontend.engine.pool.Allocate(size));
    }
  }
  GATHERD_ASSIGN_OR_RETURN(parsed.chunk, wire::Decode(bytes, message));
  bytes.Clear();
  return parsed;
}

}  // namespace gatherd
