#include "tests/standins/disk/disk.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>

namespace gatherd::standin {
namespace {

// Its own files are streams, which call nothing that libc.cc replaces.
class Disk {
 public:
  explicit Disk(const std::string& home)
      : home_(home),
        mount_(home + "/mount"),
        calls_(home + "/calls", std::ios::app) {
    std::ifstream earlier(home + "/calls");
    count_ = std::count(std::istreambuf_iterator(earlier), {}, '\n');
  }

  bool Holds(const std::string& path) const { return path.starts_with(mount_); }

  int64_t Call(const DiskCall& call, const std::function<int64_t()>& perform) {
    const std::lock_guard lock(mutex_);
    int error = NextFault();
    if (error == 0 && !TakeRoom(call)) error = ENOSPC;
    int64_t result = -1;
    if (error == 0) result = call.op == DiskOp::kFlush ? 0 : perform();
    if (error == 0 && result < 0) error = errno;
    Record(call, error);
    errno = error;
    return result;
  }

 private:
  int NextFault() {
    std::ifstream faults(home_ + "/faults");
    return std::max(faults.seekg(count_++).get(), 0);
  }

  bool TakeRoom(const DiskCall& call) {
    int64_t& room = room_[call.path];
    if (call.op == DiskOp::kTruncate) room = 0;
    if (call.op == DiskOp::kRename)
      room_[std::string(call.data)] = std::exchange(room, 0);
    if (call.op != DiskOp::kWrite && call.op != DiskOp::kAllocate) return true;
    std::error_code ignored;
    const int64_t size = std::filesystem::file_size(call.path, ignored);
    if (call.number <= std::max(room, size)) return true;
    if (std::filesystem::exists(home_ + "/full")) return false;
    room = call.number;
    return true;
  }

  void Record(const DiskCall& call, int error) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    calls_ << static_cast<char>(call.op) << '\t' << call.path << '\t'
           << call.number << '\t' << error << '\t';
    for (const unsigned char byte : call.data)
      calls_ << kDigits[byte / 16] << kDigits[byte % 16];
    calls_ << '\n' << std::flush;
  }

  const std::string home_;
  const std::string mount_;
  std::mutex mutex_;
  std::ofstream calls_;
  int64_t count_ = 0;
  std::map<std::string, int64_t> room_;  // By path: how far it is allocated.
};

}  // namespace

int64_t CallDisk(const DiskCall& call,
                 const std::function<int64_t()>& perform) {
  // Never destroyed, since other threads may outlive main.
  static Disk* const kDisk = [] {
    const char* const home = std::getenv("GATHERD_STANDIN_DISK");
    return home == nullptr ? nullptr : new Disk(home);
  }();
  return kDisk != nullptr && kDisk->Holds(call.path)
             ? kDisk->Call(call, perform)
             : perform();
}

}  // namespace gatherd::standin
