#include "server/folder/journal.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "base/status.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace gatherd::folder {
namespace {

constexpr uint32_t kFormatVersion = 1;
constexpr const char* kNextJournal = "journal.new";
constexpr auto kMagic =
    std::to_array({'g', 'a', 't', 'h', 'e', 'r', 'd', ' ', 'j', 'o', 'u', 'r',
                   'n', 'a', 'l', '\n'});

// Kept allocated past the end, so that a full disk still takes drops.
constexpr int64_t kRoomForDrops = 64 << 10;

struct Header {
  uint64_t Hash() const { return XXH3_64bits(this, offsetof(Header, hash)); }

  std::array<char, 16> magic = kMagic;
  uint32_t version = kFormatVersion;
  uint32_t continued = 0;
  uint64_t salt = 0;
  int64_t acknowledged_end = 0;
  uint64_t hash = 0;
};

struct Frame {
  uint64_t message_size = 0;
  uint64_t payload_size = 0;
  uint64_t hash = 0;
};

template <typename T>
std::span<const std::byte> BytesOf(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}

// The seed ties a record to its place in one file.
uint64_t HashRecord(uint64_t seed, const Frame& frame,
                    std::span<const std::byte> message,
                    std::span<const Buffer> payload) {
  XXH3_state_t state{};
  XXH3_64bits_reset_withSeed(&state, seed);
  XXH3_64bits_update(&state, &frame, offsetof(Frame, hash));
  XXH3_64bits_update(&state, message.data(), message.size());
  for (const Buffer& part : payload)
    XXH3_64bits_update(&state, part.data(), part.size());
  return XXH3_64bits_digest(&state);
}

absl::StatusOr<Header> ReadHeader(const DiskFile& file) {
  std::array<std::byte, kHeaderBytes> page{};
  GATHERD_RETURN_IF_ERROR(file.Read(0, page));
  Header header;
  std::memcpy(&header, page.data(), sizeof header);
  if (header.magic != kMagic)
    return DamageError(file.path(), "it does not start as a journal does");
  if (header.version > kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it has format version ", header.version,
        ", which needs a newer gatherd; this one reads up to version ",
        kFormatVersion));
  }
  const auto is_set = [](std::byte byte) { return byte != std::byte{0}; };
  if (header.hash != header.Hash() ||
      std::ranges::any_of(std::span(page).subspan(sizeof header), is_set))
    return DamageError(file.path(), "its header fails its checksum");
  return header;
}

struct Parts {
  int64_t size() const {
    return sizeof frame + message.size() + payload.size();
  }

  Frame frame;
  Buffer message;
  Buffer payload;
};

// Nothing if it would not fit.
std::optional<Parts> RecordAt(const Buffer& bytes, int64_t offset) {
  const int64_t start = offset + int64_t{sizeof(Frame)};
  if (start > bytes.size()) return std::nullopt;
  Frame frame;
  std::memcpy(&frame, bytes.data() + offset, sizeof frame);
  const uint64_t left = bytes.size() - start;
  if (frame.message_size > std::min<uint64_t>(left, INT_MAX) ||
      frame.payload_size > left - frame.message_size)
    return std::nullopt;
  return Parts{frame, bytes.Part(start, frame.message_size),
               bytes.Part(start + frame.message_size, frame.payload_size)};
}

}  // namespace

absl::Status Replay(
    const Buffer& records,
    absl::FunctionRef<void(const Record&, const std::byte*)> visit) {
  Record record;
  for (int64_t offset = 0;
       const std::optional<Parts> parts = RecordAt(records, offset);
       offset += parts->size()) {
    if (!record.ParseFromArray(parts->message.data(), parts->message.size()))
      return absl::DataLossError(
          "a journal has a record that cannot be parsed");
    visit(record, parts->payload.data());
  }
  return absl::OkStatus();
}

Journal::Journal(DiskFile file, uint64_t salt)
    : file_(std::move(file)), salt_(salt) {}

absl::StatusOr<Journal> Journal::Create(const Path& path, const Record& first) {
  const Path draft = path.parent_path() / kNextJournal;
  // Not truncated, which would give up its room. Old records have another salt.
  GATHERD_ASSIGN_OR_RETURN(DiskFile file,
                           DiskFile::Open(draft, O_RDWR | O_CREAT));
  Journal journal(std::move(file), RandomNumber());
  absl::Status status = journal.Append(first, {});
  if (status.ok()) status = journal.WriteMark();
  if (status.ok()) status = journal.file_.Flush();
  if (status.ok()) status = journal.file_.Rename(path);
  if (!status.ok()) return status;
  journal.first_end_ = journal.end_;
  return journal;
}

void Journal::ReserveNext(const Path& folder, int64_t first_record_bytes) {
  const auto file = DiskFile::Open(folder / kNextJournal, O_RDWR | O_CREAT);
  if (!file.ok()) return;
  fallocate(file->fd(), FALLOC_FL_KEEP_SIZE, 0,
            2 * first_record_bytes + 4 * kRoomForDrops);
}

absl::StatusOr<Journal> Journal::Open(const Path& path, Buffer& records) {
  GATHERD_ASSIGN_OR_RETURN(DiskFile file, DiskFile::Open(path, O_RDWR));
  GATHERD_ASSIGN_OR_RETURN(const Header header, ReadHeader(file));
  GATHERD_ASSIGN_OR_RETURN(const int64_t size, file.Size());
  if (size < header.acknowledged_end) {
    return DamageError(
        path, absl::StrCat("it is truncated to ", size, " bytes, but ",
                           header.acknowledged_end, " were acknowledged"));
  }
  GATHERD_ASSIGN_OR_RETURN(const Buffer bytes,
                           Buffer::Map(file.fd(), size, Buffer::Access::kRead));
  Journal journal(std::move(file), header.salt);
  journal.continued_ = header.continued != 0;
  while (const std::optional<Parts> record = RecordAt(bytes, journal.end_)) {
    if (record->frame.hash != HashRecord(header.salt + journal.end_,
                                         record->frame, record->message.bytes(),
                                         {&record->payload, 1}))
      break;
    journal.end_ += record->size();
    if (journal.first_end_ == 0) journal.first_end_ = journal.end_;
  }
  if (journal.end_ < header.acknowledged_end || journal.first_end_ == 0) {
    return DamageError(path, absl::StrCat("the acknowledged record at byte ",
                                          journal.end_, " fails its checksum"));
  }
  records = bytes.Part(kHeaderBytes, journal.end_ - kHeaderBytes);
  // Readers are about to see any records past the mark, so those must stay.
  if (size > header.acknowledged_end) {
    journal.needs_repair_ = true;
    GATHERD_RETURN_IF_ERROR(journal.Repair());
    GATHERD_RETURN_IF_ERROR(journal.WriteMark());
  }
  journal.Reserve(journal.end_).IgnoreError();  // The first append will tell.
  return journal;
}

absl::Status Journal::Append(const Record& record,
                             std::span<const Buffer> payload) {
  GATHERD_RETURN_IF_ERROR(
      CheckLimit("bytes in a record's list", record.ByteSizeLong(), INT_MAX));
  std::string head = record.SerializeAsString();
  Frame frame{head.size()};
  for (const Buffer& part : payload) frame.payload_size += part.size();
  frame.hash =
      HashRecord(salt_ + end_, frame, std::as_bytes(std::span(head)), payload);
  head.insert(0, reinterpret_cast<const char*>(&frame), sizeof frame);
  const int64_t end = end_ + head.size() + frame.payload_size;
  if (record.dropped().empty()) GATHERD_RETURN_IF_ERROR(Reserve(end));

  absl::Status status = file_.Write(end_, std::as_bytes(std::span(head)));
  for (int64_t at = end_ + std::ssize(head); const Buffer& part : payload) {
    if (status.ok()) status = file_.Write(at, part.bytes());
    at += part.size();
  }
  if (status.ok()) status = file_.Flush();
  if (!status.ok()) {
    needs_repair_ = true;
    Repair().IgnoreError();
    return status;
  }
  end_ = end;
  // The next flush takes the mark along. One that lags loses no record.
  WriteMark().IgnoreError();
  return absl::OkStatus();
}

absl::Status Journal::MarkContinued() {
  continued_ = true;
  return WriteMark();
}

int64_t Journal::first_record_bytes() const {
  return first_end_ - kHeaderBytes;
}

absl::Status Journal::Repair() {
  if (!needs_repair_) return absl::OkStatus();
  reserved_end_ = 0;
  GATHERD_RETURN_IF_ERROR(file_.Truncate(end_));
  GATHERD_RETURN_IF_ERROR(file_.Flush());
  needs_repair_ = false;
  Reserve(end_).IgnoreError();
  return absl::OkStatus();
}

// Only a full disk is an error: some file systems cannot allocate ahead.
absl::Status Journal::Reserve(int64_t end) {
  if (end + kRoomForDrops <= reserved_end_) return absl::OkStatus();
  const int64_t wanted = end + 2 * kRoomForDrops;
  if (fallocate(file_.fd(), FALLOC_FL_KEEP_SIZE, end_, wanted - end_) != 0) {
    absl::Status status = DiskError("extend", path(), errno);
    if (ReasonOf(status) == Reason::kDiskFull) return status;
  }
  reserved_end_ = wanted;
  return absl::OkStatus();
}

absl::Status Journal::WriteMark() const {
  Header header{.continued = continued_ ? 1U : 0U,
                .salt = salt_,
                .acknowledged_end = end_};
  header.hash = header.Hash();
  return file_.Write(0, BytesOf(header));
}

}  // namespace gatherd::folder
