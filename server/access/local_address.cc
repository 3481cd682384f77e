#include "server/access/local_address.h"

#include <openssl/crypto.h>

namespace gatherd {

std::string LocalAddress::key() const {
  const MutexLock lock(mutex_);
  return key_;
}

bool LocalAddress::IsKey(absl::string_view presented) const {
  const MutexLock lock(mutex_);
  return presented.size() == key_.size() &&
         CRYPTO_memcmp(presented.data(), key_.data(), key_.size()) == 0;
}

void LocalAddress::ChangeKey() {
  const MutexLock lock(mutex_);
  key_ = RandomId();
}

}  // namespace gatherd
