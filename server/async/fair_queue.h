#ifndef GATHERD_SERVER_ASYNC_FAIR_QUEUE_H_
#define GATHERD_SERVER_ASYNC_FAIR_QUEUE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "server/async/requester.h"

namespace gatherd {

// A queue that serves its clients in rounds, one item of each, so that however
// much one has queued, it delays another's next item by only one.
template <typename T>
class FairQueue {
 public:
  bool empty() const { return entries_.empty(); }
  size_t size() const { return entries_.size(); }
  const T& front() const { return entries_.begin()->second.item; }

  void Push(ClientId client, T item) {
    int64_t& last = last_rounds_[client];
    last = std::max(last, round_) + 1;
    entries_.emplace(last, Entry{client, std::move(item)});
  }

  // Puts it before all that has come through Push.
  void PushFirst(T item) { entries_.emplace(0, Entry{0, std::move(item)}); }

  T Pop() {
    round_ = std::max(round_, entries_.begin()->first);
    return Take(entries_.begin());
  }

  // Returns whether it was there.
  bool Remove(const T& item) {
    const auto found = std::ranges::find(
        entries_, item, [](const auto& entry) { return entry.second.item; });
    if (found == entries_.end()) return false;
    Take(found);
    return true;
  }

 private:
  struct Entry {
    ClientId client;
    T item;
  };
  using Entries = std::multimap<int64_t, Entry>;

  T Take(Entries::iterator place) {
    auto taken = entries_.extract(place);
    const auto last = last_rounds_.find(taken.mapped().client);
    if (last != last_rounds_.end() && last->second == taken.key())
      last_rounds_.erase(last);
    return std::move(taken.mapped().item);
  }

  Entries entries_;  // By their round.
  absl::flat_hash_map<ClientId, int64_t> last_rounds_;
  int64_t round_ = 0;  // The one that is being served.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ASYNC_FAIR_QUEUE_H_
