#include "strata/hub/digest.hpp"

#include <windows.h>
// Must be included after windows.h.
#include <bcrypt.h>

#include <array>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

void check(NTSTATUS status) {
  if (status < 0)
    fail("Windows cannot compute a checksum (status {:#x}); check its cryptographic services",
         static_cast<ULONG>(status));
}

/// Opens a BCrypt algorithm provider. That is slow, so providers are kept open for the life of the process.
BCRYPT_ALG_HANDLE open_provider(const wchar_t* name) {
  BCRYPT_ALG_HANDLE provider = nullptr;
  check(::BCryptOpenAlgorithmProvider(&provider, name, nullptr, 0));
  return provider;
}

BCRYPT_HASH_HANDLE start(digest::algorithm kind) {
  static const BCRYPT_ALG_HANDLE sha1 = open_provider(BCRYPT_SHA1_ALGORITHM);
  static const BCRYPT_ALG_HANDLE sha256 = open_provider(BCRYPT_SHA256_ALGORITHM);
  BCRYPT_HASH_HANDLE hash = nullptr;
  check(
      ::BCryptCreateHash(kind == digest::algorithm::sha1 ? sha1 : sha256, &hash, nullptr, 0, nullptr, 0, 0));
  return hash;
}

}  // namespace

digest::digest(algorithm kind) : context_(start(kind), [](void* hash) { ::BCryptDestroyHash(hash); }) {}

digest& digest::add(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, MAXLONG);
    check(::BCryptHashData(context_.get(), reinterpret_cast<UCHAR*>(const_cast<char*>(part.data())),
                           static_cast<ULONG>(part.size()), 0));
    bytes.remove_prefix(part.size());
  }
  return *this;
}

std::string digest::finish() {
  std::array<UCHAR, 32> bytes{};
  ULONG size = 0, written = 0;
  check(::BCryptGetProperty(context_.get(), BCRYPT_HASH_LENGTH, reinterpret_cast<UCHAR*>(&size), sizeof size,
                            &written, 0));
  check(::BCryptFinishHash(context_.get(), bytes.data(), size, 0));
  return hexadecimal(std::span(bytes).first(size));
}

}  // namespace strata::detail
