#include "server/access/credentials.h"

#include <span>
#include <string>
#include <utility>

#include "grpc/grpc.h"
#include "grpc/grpc_security.h"
#include "grpcpp/version_info.h"

namespace gatherd {
namespace {

absl::string_view TextOf(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)),
          GRPC_SLICE_LENGTH(slice)};
}

// Only gRPC's C API can replace a certificate, or filter plaintext calls.
class Credentials final : public grpc::ServerCredentials {
 public:
  Credentials(const Tls* tls, CallFilter filter)
      :
#if GRPC_CPP_VERSION_MINOR >= 63
        ServerCredentials(nullptr),
#endif
        tls_(tls),
        filter_(std::move(filter)) {
  }

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*unused*/) override {
  }

 private:
  int AddPortToServer(const std::string& address,
                      grpc_server* server) override {
    grpc_server_credentials* const credentials =
        tls_ == nullptr ? grpc_insecure_server_credentials_create() : WithTls();
    if (filter_) {
      grpc_server_credentials_set_auth_metadata_processor(
          credentials, {.process = Filter, .destroy = nullptr, .state = this});
    }
    const int port =
        grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  grpc_server_credentials* WithTls() {
    return grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            tls_->checks_clients()
                ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
            FetchCertificate, this));
  }

  // gRPC holds the listener's lock while it calls this.
  static grpc_ssl_certificate_config_reload_status FetchCertificate(
      void* opaque, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<Credentials*>(opaque);
    const std::shared_ptr<const Tls::Pem> pem = self.tls_->current();
    if (std::exchange(self.served_, pem) == pem)
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair{pem->key.c_str(),
                                          pem->certificate.c_str()};
    // gRPC 1.51 aborts without roots, even if it asks no client for a
    // certificate.
    const std::string& roots =
        self.tls_->checks_clients() ? pem->client_ca : pem->certificate;
    *config =
        grpc_ssl_server_certificate_config_create(roots.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  static void Filter(void* opaque, grpc_auth_context* /*context*/,
                     const grpc_metadata* headers, size_t count,
                     grpc_process_auth_metadata_done_cb done, void* call) {
    absl::string_view path;
    for (const grpc_metadata& header : std::span(headers, count)) {
      if (TextOf(header.key) == ":path") path = TextOf(header.value);
    }
    const absl::Status verdict =
        static_cast<Credentials*>(opaque)->filter_(path);
    done(call, nullptr, 0, nullptr, 0,
         static_cast<grpc_status_code>(verdict.code()),
         std::string(verdict.message()).c_str());
  }

  const Tls* const tls_;
  const CallFilter filter_;
  std::shared_ptr<const Tls::Pem> served_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> NewCredentials(const Tls* tls,
                                                        CallFilter filter) {
  return std::make_shared<Credentials>(tls, std::move(filter));
}

}  // namespace gatherd
