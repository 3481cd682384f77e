#include "client/cpp/internal/tls.h"

#include <chrono>
#include <functional>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/certificates.h"
#include "base/mutex.h"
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
  Mutex mutex;  // A thread of gRPC's may write.
  std::string pem ABSL_GUARDED_BY(mutex);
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
    const MutexLock lock(seen_->mutex);
    seen_->pem.assign(chain.begin(), chain.end());
    *verdict = {grpc::StatusCode::UNAUTHENTICATED, "only looking"};
    return true;
  }

  void Cancel(
      grpc_tls::TlsCustomVerificationCheckRequest* /*request*/) override {}

 private:
  const std::shared_ptr<SeenChain> seen_;
};

// Returns the state that the attempt has reached.
grpc_connectivity_state TryToConnect(
    const std::shared_ptr<grpc::ChannelCredentials>& credentials,
    const std::string& target, grpc::ChannelArguments arguments) {
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  const auto channel =
      grpc::CreateCustomChannel(target, credentials, arguments);
  const auto deadline =
      std::chrono::system_clock::now() + std::chrono::seconds(1);
  grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
  while (state != GRPC_CHANNEL_READY &&
         state != GRPC_CHANNEL_TRANSIENT_FAILURE &&
         channel->WaitForStateChange(state, deadline))
    state = channel->GetState(/*try_to_connect=*/false);
  return state;
}

// Empty if the server shows none.
std::string FetchChain(const std::string& target,
                       const grpc::ChannelArguments& arguments) {
  const auto seen = std::make_shared<SeenChain>();
  grpc_tls::TlsChannelCredentialsOptions options;
  options.set_verify_server_certs(false);
  options.set_certificate_verifier(
      grpc_tls::ExternalCertificateVerifier::Create<ChainReader>(seen));
  TryToConnect(grpc_tls::TlsCredentials(options), target, arguments);
  const MutexLock lock(seen->mutex);
  return seen->pem;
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

std::optional<std::string> FindTlsFault(
    const grpc::SslCredentialsOptions& files, const std::string& target,
    const grpc::ChannelArguments& arguments) {
  const std::string chain = FetchChain(target, arguments);
  if (chain.empty()) {
    if (TryToConnect(grpc::InsecureChannelCredentials(), target, arguments) !=
        GRPC_CHANNEL_READY)
      return std::nullopt;
    return "it does not serve TLS";
  }
  // The server may have come up only just now.
  if (TryToConnect(grpc::SslCredentials(files), target, arguments) !=
      GRPC_CHANNEL_TRANSIENT_FAILURE)
    return std::nullopt;
  for (const auto& [whose, dates] :
       {std::pair("the server's", CheckDatesOfChain(chain)),
        std::pair("in the CA file",
                  CheckDatesOfAuthorities(files.pem_root_certs)),
        std::pair("this client's own",
                  CheckDatesOfChain(files.pem_cert_chain))}) {
    if (!dates.ok()) return absl::StrCat(dates.message(), " (", whose, ")");
  }
  return "check the CA file, the server's name and whether it wants a client "
         "certificate";
}

}  // namespace gatherd::internal
