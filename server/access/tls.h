#ifndef GATHERD_SERVER_ACCESS_TLS_H_
#define GATHERD_SERVER_ACCESS_TLS_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "base/mutex.h"

namespace gatherd {

struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;  // If set, each client needs a certificate from it.
};

// The server's certificate, which can be replaced while it runs. Thread-safe.
class Tls {
 public:
  // The contents of the files.
  struct Pem {
    std::string certificate;
    std::string key;
    std::string client_ca;
  };

  explicit Tls(TlsFiles files) : files_(std::move(files)) {}

  bool enabled() const { return !files_.certificate.empty(); }
  bool checks_clients() const { return !files_.client_ca.empty(); }

  // Reads and checks the files, at first or again. If it fails, the old ones
  // stay in use. Connections that are open are never affected.
  absl::Status Load();

  std::shared_ptr<const Pem> current() const;

 private:
  const TlsFiles files_;
  mutable Mutex mutex_;
  std::shared_ptr<const Pem> pem_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ACCESS_TLS_H_
