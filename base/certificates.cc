#include "base/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/status.h"

namespace gatherd {
namespace {

// The clock of whoever has just issued a certificate may be a little ahead.
constexpr absl::Duration kClockSkew = absl::Minutes(5);

absl::Time ToTime(const ASN1_TIME* time) {
  std::tm fields{};
  ASN1_TIME_to_tm(time, &fields);
  return absl::FromTM(fields, absl::UTCTimeZone());
}

absl::Status CheckDates(const X509* certificate) {
  const auto error = [&](const char* what, absl::Time time) {
    std::array<char, 256> subject{};
    X509_NAME_oneline(X509_get_subject_name(certificate), subject.data(),
                      subject.size());
    return absl::InvalidArgumentError(absl::StrCat(
        "the certificate ", Quote(subject.data()), what,
        absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time, absl::UTCTimeZone())));
  };
  const absl::Time start = ToTime(X509_get0_notBefore(certificate));
  const absl::Time end = ToTime(X509_get0_notAfter(certificate));
  const absl::Time now = absl::Now();
  if (now >= end) return error(" expired on ", end);
  if (now + kClockSkew < start) return error(" is not valid before ", start);
  return absl::OkStatus();
}

std::vector<absl::Status> CheckEach(const std::string& pem) {
  const std::unique_ptr<BIO, void (*)(BIO*)> bytes(
      BIO_new_mem_buf(pem.data(), std::ssize(pem)), BIO_vfree);
  std::vector<absl::Status> verdicts;
  // The empty password keeps OpenSSL from asking the terminal for one.
  std::string password;
  while (X509* const certificate = PEM_read_bio_X509(
             bytes.get(), nullptr, nullptr, password.data())) {
    verdicts.push_back(CheckDates(certificate));
    X509_free(certificate);
  }
  // The end of the text counts as an error, which would confuse this thread's
  // next TLS call.
  ERR_clear_error();
  return verdicts;
}

}  // namespace

absl::Status CheckDatesOfChain(const std::string& pem) {
  absl::Status first_fault;
  for (const absl::Status& verdict : CheckEach(pem))
    first_fault.Update(verdict);
  return first_fault;
}

absl::Status CheckDatesOfAuthorities(const std::string& pem) {
  const std::vector<absl::Status> verdicts = CheckEach(pem);
  return verdicts.empty() || std::ranges::any_of(verdicts, &absl::Status::ok)
             ? absl::OkStatus()
             : verdicts.front();
}

}  // namespace gatherd
