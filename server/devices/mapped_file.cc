#include "server/devices/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <csignal>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/mutex.h"
#include "kernels/tensor/block.h"

namespace gatherd {

// Reading a page that its file no longer has, or that the disk cannot deliver,
// raises SIGBUS. This marks the file, and lets the reader finish on zeros. A
// signal's handler has no argument, so there is one of these for the process.
class MappedFile::FaultHandler {
 public:
  static FaultHandler& Get() {
    static FaultHandler& handler = *new FaultHandler;
    return handler;
  }

  void Add(MappedFile* file) {
    const MutexLock lock(mutex_);
    files_.push_back(file);
  }

  void Remove(MappedFile* file) {
    const MutexLock lock(mutex_);
    std::erase(files_, file);
  }

 private:
  FaultHandler() {
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int /*signal*/, siginfo_t* info,
                             void* /*context*/) {
      if (info->si_code > 0 &&
          Get().Mend(static_cast<const std::byte*>(info->si_addr)))
        return;
      std::signal(SIGBUS, SIG_DFL);
      std::raise(SIGBUS);
    };
    sigaction(SIGBUS, &action, nullptr);
  }

  // It may lock, since no thread reads a mapping while it holds this mutex.
  bool Mend(const std::byte* address) {
    const MutexLock lock(mutex_);
    for (MappedFile* const file : files_) {
      const std::span<const std::byte> bytes = file->bytes_;
      if (address < bytes.data() || address >= bytes.data() + bytes.size())
        continue;
      file->faulted_ = true;
      return mmap(const_cast<std::byte*>(bytes.data()), bytes.size(), PROT_READ,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
    }
    return false;
  }

  Mutex mutex_;
  std::vector<MappedFile*> files_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<std::shared_ptr<MappedFile>> MappedFile::Create(
    UniqueFd fd, const struct stat& opened, std::string path,
    int64_t page_table_bytes) {
  const auto* data = static_cast<const std::byte*>(
      MapAligned(opened.st_size, PROT_READ, MAP_SHARED, fd.get()));
  if (data == nullptr) return absl::ErrnoToStatus(errno, "cannot map it");
  return std::shared_ptr<MappedFile>(
      new MappedFile(std::move(fd), opened, std::move(path),
                     std::span(data, opened.st_size), page_table_bytes));
}

MappedFile::MappedFile(UniqueFd fd, const struct stat& opened, std::string path,
                       std::span<const std::byte> bytes,
                       int64_t page_table_bytes)
    : fd_(std::move(fd)),
      opened_(opened),
      path_(std::move(path)),
      bytes_(bytes),
      pages_(fd_.get(), bytes, page_table_bytes) {
  FaultHandler::Get().Add(this);
}

MappedFile::~MappedFile() {
  FaultHandler::Get().Remove(this);
  // The last reader may be a thread that polls, and freeing a large file that
  // has been replaced takes seconds.
  const auto unmap = [bytes = bytes_](UniqueFd /*closed*/) {
    munmap(const_cast<std::byte*>(bytes.data()), bytes.size());
  };
  try {
    std::thread(unmap, std::move(fd_)).detach();
  } catch (const std::system_error&) {
    unmap({});
  }
}

absl::Status MappedFile::CheckIntact() const {
  const auto error = [&](absl::string_view what) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the mapped file ", path_, what,
        "; rename a whole file over it, and send the server SIGHUP"));
  };
  // A write sets the time before it changes a byte. This does not wait for a
  // network file system's server.
  struct statx now{};
  const bool known = statx(fd_.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
                           STATX_SIZE | STATX_MTIME, &now) == 0;
  if (known && std::cmp_less(now.stx_size, opened_.st_size))
    return error(" was truncated");
  if (known &&
      (std::cmp_not_equal(now.stx_size, opened_.st_size) ||
       now.stx_mtime.tv_sec != opened_.st_mtim.tv_sec ||
       std::cmp_not_equal(now.stx_mtime.tv_nsec, opened_.st_mtim.tv_nsec)))
    return error(" was changed in place");
  return known && !faulted_ ? absl::OkStatus() : error(" could not be read");
}

bool MappedFile::IsCurrent() const {
  struct stat now{};
  return stat(path_.c_str(), &now) == 0 && now.st_dev == opened_.st_dev &&
         now.st_ino == opened_.st_ino && CheckIntact().ok();
}

absl::Status MappedFile::ReadOnlyError() const {
  return absl::FailedPreconditionError(absl::StrCat(
      "the tensor is mapped from ", path_,
      ", so it is read-only; serve it with --load, or put a copy of it, or "
      "rename a new file over that one and send the server SIGHUP"));
}

}  // namespace gatherd
