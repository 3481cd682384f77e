#include "server/access/tls.h"

#include <openssl/pem.h>
#include <openssl/x509.h>

#include "base/status.h"
#include "base/text_file.h"
#include "grpc/grpc.h"
#include "grpc/grpc_security.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/version_info.h"

namespace gatherd {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> ParsePem(const std::string& text,
                  T* (*read)(BIO*, T**, pem_password_cb*, void*),
                  void (*free)(T*)) {
  const Owned<BIO> bytes(BIO_new_mem_buf(text.data(), std::ssize(text)),
                         BIO_vfree);
  // Without this callback, OpenSSL asks the terminal for a password.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  return {read(bytes.get(), nullptr, no_password, nullptr), free};
}

// gRPC would find these faults only when a client connects.
absl::Status CheckPem(const Tls::Pem& pem, const TlsFiles& files) {
  const auto certificate =
      ParsePem(pem.certificate, PEM_read_bio_X509, X509_free);
  if (certificate == nullptr)
    return absl::InvalidArgumentError(files.certificate +
                                      ": it has no PEM certificate");
  const auto key = ParsePem(pem.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (key == nullptr)
    return absl::InvalidArgumentError(
        files.key + ": it has no PEM private key, or an encrypted one");
  if (X509_check_private_key(certificate.get(), key.get()) != 1)
    return absl::InvalidArgumentError(files.key + ": it is not the key of " +
                                      files.certificate);
  if (!files.client_ca.empty() &&
      ParsePem(pem.client_ca, PEM_read_bio_X509, X509_free) == nullptr)
    return absl::InvalidArgumentError(files.client_ca +
                                      ": it has no PEM certificate");
  return absl::OkStatus();
}

// Gives each new connection the current certificate. Only gRPC's C API can.
class CurrentCredentials final : public grpc::ServerCredentials {
 public:
#if GRPC_CPP_VERSION_MINOR >= 63
  explicit CurrentCredentials(const Tls& tls)
      : ServerCredentials(nullptr), tls_(tls) {}
#else
  explicit CurrentCredentials(const Tls& tls) : tls_(tls) {}
#endif

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*unused*/) override {
  }

 private:
  int AddPortToServer(const std::string& address,
                      grpc_server* server) override {
    const Owned<grpc_server_credentials> credentials(
        grpc_ssl_server_credentials_create_with_options(
            grpc_ssl_server_credentials_create_options_using_config_fetcher(
                tls_.checks_clients()
                    ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                    : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
                Fetch, this)),
        grpc_server_credentials_release);
    return grpc_server_add_http2_port(server, address.c_str(),
                                      credentials.get());
  }

  // gRPC holds the listener's lock while it calls this.
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* opaque, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<CurrentCredentials*>(opaque);
    const std::shared_ptr<const Tls::Pem> pem = self.tls_.current();
    if (std::exchange(self.served_, pem) == pem)
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair{pem->key.c_str(),
                                          pem->certificate.c_str()};
    // gRPC 1.51 aborts without roots, even if it asks no client for a
    // certificate.
    const std::string& roots =
        self.tls_.checks_clients() ? pem->client_ca : pem->certificate;
    *config =
        grpc_ssl_server_certificate_config_create(roots.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const Tls& tls_;
  std::shared_ptr<const Tls::Pem> served_;
};

}  // namespace

absl::Status Tls::Load() {
  if (!enabled()) return absl::OkStatus();
  Pem pem;
  GATHERD_ASSIGN_OR_RETURN(pem.certificate, ReadTextFile(files_.certificate));
  GATHERD_ASSIGN_OR_RETURN(pem.key, ReadTextFile(files_.key));
  if (checks_clients()) {
    GATHERD_ASSIGN_OR_RETURN(pem.client_ca, ReadTextFile(files_.client_ca));
  }
  GATHERD_RETURN_IF_ERROR(CheckPem(pem, files_));
  const std::lock_guard lock(mutex_);
  pem_ = std::make_shared<Pem>(std::move(pem));
  return absl::OkStatus();
}

std::shared_ptr<grpc::ServerCredentials> Tls::NewCredentials() const {
  return std::make_shared<CurrentCredentials>(*this);
}

std::shared_ptr<const Tls::Pem> Tls::current() const {
  const std::lock_guard lock(mutex_);
  return pem_;
}

}  // namespace gatherd
