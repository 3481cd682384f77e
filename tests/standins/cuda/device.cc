#include "tests/standins/cuda/device.h"

#include <cstdlib>
#include <iterator>

namespace gatherd::standin {

namespace {

int Setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : std::stoi(value);
}

}  // namespace

int Gpu::Count() { return Setting("GATHERD_STANDIN_GPUS", 1); }

Gpu*& Gpu::Current() {
  thread_local Gpu* current = nullptr;
  return current;
}

Gpu& Gpu::At(int ordinal) {
  static std::mutex mutex;
  static std::map<int, Gpu> gpus;
  const std::scoped_lock lock(mutex);
  return gpus.try_emplace(ordinal, ordinal).first->second;
}

Gpu::Gpu(int ordinal)
    : identity_(Setting("GATHERD_STANDIN_FIRST_GPU", 0) + ordinal),
      name_("cuda:" + std::to_string(ordinal)),
      faults_(name_) {}

Gpu::~Gpu() {
  // A process that has lost its context may leave without tidying up.
  if (held_.empty() || lost_) return;
  Violation(name_ + " leaked " + std::to_string(held_.size()) +
            " objects, with " + std::to_string(memory_used_) +
            " bytes of device memory");
}

bool Gpu::Hold(Kind kind, const void* start, size_t size) {
  const auto* bytes = static_cast<const std::byte*>(start);
  const std::scoped_lock lock(mutex_);
  if (auto before = held_.lower_bound(bytes + size); before != held_.begin()) {
    --before;
    if (before->first + before->second.size > bytes) return false;
  }
  if (kind == Kind::kPromised) {
    if (memory_used_ + size > kMemoryBytes) return false;
    memory_used_ += static_cast<int64_t>(size);
  }
  held_.emplace(bytes, Held{kind, size});
  return true;
}

void Gpu::Deliver(const void* promised) {
  const std::scoped_lock lock(mutex_);
  held_.at(static_cast<const std::byte*>(promised)).kind = Kind::kMemory;
}

void Gpu::Release(Kind kind, const void* start) {
  const std::scoped_lock lock(mutex_);
  const auto held = held_.find(static_cast<const std::byte*>(start));
  if (held == held_.end() || held->second.kind != kind)
    Violation("released something that " + name_ + " does not hold");
  if (kind == Kind::kMemory)
    memory_used_ -= static_cast<int64_t>(held->second.size);
  held_.erase(held);
}

std::span<const std::byte> Gpu::Find(Kind kind, const void* address) const {
  const auto* byte = static_cast<const std::byte*>(address);
  const std::scoped_lock lock(mutex_);
  const auto after = held_.upper_bound(byte);
  if (after == held_.begin()) return {};
  const auto& [start, held] = *std::prev(after);
  if (held.kind != kind || byte >= start + held.size) return {};
  return {start, held.size};
}

std::span<const std::byte> Gpu::FindMemory(const void* address) const {
  const std::span<const std::byte> own = Find(Kind::kMemory, address);
  return own.empty() ? Find(Kind::kMapped, address) : own;
}

void Gpu::CheckCopy(const void* to, bool to_device, const void* from,
                    bool from_device, size_t size) const {
  const auto check = [&](const void* start, bool on_device) {
    const std::span<const std::byte> memory = FindMemory(start);
    const std::byte* end = static_cast<const std::byte*>(start) + size;
    if (on_device && (memory.empty() || end > memory.data() + memory.size()))
      Violation("a copy's device side is not inside device memory");
    if (!on_device && !memory.empty())
      Violation("a copy's host side is device memory");
  };
  check(to_device ? to : from, /*on_device=*/true);
  check(to_device ? from : to, to_device && from_device);
}

int64_t Gpu::held_count() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(held_);
}

}  // namespace gatherd::standin
