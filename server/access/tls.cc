#include "server/access/tls.h"

#include <openssl/pem.h>
#include <openssl/x509.h>

#include "base/certificates.h"
#include "base/status.h"
#include "base/text_file.h"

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
  if (const absl::Status dates = CheckDatesOfChain(pem.certificate);
      !dates.ok())
    return WithContext(files.certificate, dates);
  const absl::Status dates = CheckDatesOfAuthorities(pem.client_ca);
  return dates.ok() ? dates : WithContext(files.client_ca, dates);
}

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
  const MutexLock lock(mutex_);
  pem_ = std::make_shared<Pem>(std::move(pem));
  return absl::OkStatus();
}

std::shared_ptr<const Tls::Pem> Tls::current() const {
  const MutexLock lock(mutex_);
  return pem_;
}

}  // namespace gatherd
