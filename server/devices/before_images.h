#ifndef GATHERD_SERVER_DEVICES_BEFORE_IMAGES_H_
#define GATHERD_SERVER_DEVICES_BEFORE_IMAGES_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/tensor/buffer.h"
#include "server/devices/generation.h"
#include "server/devices/storage.h"

namespace gatherd {

// Keeps what writes overwrite, for the readers that are under way. Together the
// images take at most half of the memory that is free without them, and past
// that the oldest readers lose their generations. For the server's one writer.
class BeforeImages {
 public:
  explicit BeforeImages(MemoryPool pool) : pool_(std::move(pool)) {}

  // Comes before the sectors change, with the storage's gate locked. The
  // generation that has `ended` can get no new reader. `sectors` is called only
  // if somebody needs them.
  void Keep(const std::shared_ptr<Storage>& storage,
            std::weak_ptr<Generation> ended,
            absl::FunctionRef<std::span<const int64_t>()> sectors);

 private:
  struct Outdated {
    std::weak_ptr<Storage> storage;
    std::weak_ptr<Generation> generation;
  };

  // Chains the storage's generations that have readers, and folds each of the
  // others into the one before. Returns the last, or null.
  std::shared_ptr<Generation> Chain(const Storage& storage);
  bool TryToFold(const Generation& later, Generation& earlier);

  // Gives `generation` the memory for those images. Null if there is no room.
  std::byte* AddImages(Generation& generation,
                       std::span<const int64_t> sectors);
  int64_t HeldBytes() const;

  // Of that storage's generations, or of all if it is null.
  void LoseOldest(const Storage* of);

  const MemoryPool pool_;
  std::deque<Outdated> outdated_;  // The oldest first.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_BEFORE_IMAGES_H_
