#include "client/cpp/internal/tls.h"

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/certificates.h"
#include "base/status.h"
#include "base/text_file.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/tls_certificate_verifier.h"
#include "grpcpp/security/tls_credentials_options.h"

namespace gatherd::internal {
namespace {

namespace grpc_tls = grpc::experimental;

// `label` ends the line that begins what the file should hold.
absl::StatusOr<std::string> ReadPem(const std::string& path,
                                    absl::string_view label) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read the TLS file ", text.status().message()));
  }
  if (!absl::StrContains(*text, absl::StrCat(label, "-----"))) {
    return absl::InvalidArgumentError(
        absl::StrCat("the TLS file ", Quote(path), " holds no ",
                     absl::AsciiStrToLower(label), " in PEM format"));
  }
  return text;
}

struct SeenChain {
  std::mutex mutex;  // Guards `pem`, which a thread of gRPC's may write.
  std::string pem;
};

// Notes the server's certificates, and rejects them.
class ChainReader final : public grpc_tls::ExternalCertificateVerifier {
 public:
  explicit ChainReader(std::shared_ptr<SeenChain> seen)
      : seen_(std::move(seen)) {}

  bool Verify(grpc_tls::TlsCustomVerificationCheckRequest* request,
              std::function<void(grpc::Status)> /*later*/,
              grpc::Status* verdict) override {
    const grpc::string_ref chain = request->peer_cert_full_chain();
    const std::lock_guard lock(seen_->mutex);
    seen_->pem.assign(chain.begin(), chain.end());
    *verdict = {grpc::StatusCode::UNAUTHENTICATED, "only looking"};
    return true;
  }

  void Cancel(
      grpc_tls::TlsCustomVerificationCheckRequest* /*request*/) override {}

 private:
  const std::shared_ptr<SeenChain> seen_;
};

// Empty if the server shows none.
std::string FetchChain(const std::string& target,
                       const grpc::ChannelArguments& arguments) {
  const auto seen = std::make_shared<SeenChain>();
  grpc_tls::TlsChannelCredentialsOptions options;
  options.set_verify_server_certs(false);
  options.set_certificate_verifier(
      grpc_tls::ExternalCertificateVerifier::Create<ChainReader>(seen));
  const auto channel = grpc::CreateCustomChannel(
      target, grpc_tls::TlsCredentials(options), arguments);
  const auto deadline =
      std::chrono::system_clock::now() + std::chrono::seconds(1);
  grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
  while (state != GRPC_CHANNEL_TRANSIENT_FAILURE &&
         channel->WaitForStateChange(state, deadline))
    state = channel->GetState(/*try_to_connect=*/false);
  const std::lock_guard lock(seen->mutex);
  return seen->pem;
}

absl::Status Blame(absl::string_view where, const absl::Status& status) {
  return status.ok() ? status
                     : WithNote(status, absl::StrCat(" (", where, ")"));
}

}  // namespace

absl::StatusOr<grpc::SslCredentialsOptions> ReadTlsFiles(
    const TlsOptions& tls) {
  if (tls.cert_file.empty() != tls.key_file.empty()) {
    return absl::InvalidArgumentError(
        "a TLS client certificate and its key must be given together");
  }
  grpc::SslCredentialsOptions files;
  GATHERD_ASSIGN_OR_RETURN(files.pem_root_certs,
                           ReadPem(tls.ca_file, "CERTIFICATE"));
  GATHERD_ASSIGN_OR_RETURN(files.pem_cert_chain,
                           ReadPem(tls.cert_file, "CERTIFICATE"));
  GATHERD_ASSIGN_OR_RETURN(files.pem_private_key,
                           ReadPem(tls.key_file, "PRIVATE KEY"));
  return files;
}

absl::Status CheckOwnDates(const grpc::SslCredentialsOptions& files) {
  return Blame("this client's own", CheckDatesOfChain(files.pem_cert_chain));
}

absl::Status CheckServerDates(const grpc::SslCredentialsOptions& files,
                              const std::string& target,
                              const grpc::ChannelArguments& arguments) {
  GATHERD_RETURN_IF_ERROR(
      Blame("the server's", CheckDatesOfChain(FetchChain(target, arguments))));
  return Blame("in the CA file", CheckDatesOfAuthorities(files.pem_root_certs));
}

// gRPC tells these apart from other failures to connect only in words.
bool IsTlsFailure(const absl::Status& status) {
  return absl::StrContains(status.message(), " handshake failed") ||
         absl::StrContains(status.message(), "is not in peer certificate");
}

}  // namespace gatherd::internal
