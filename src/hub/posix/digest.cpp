#include "strata/hub/digest.hpp"

#include <openssl/evp.h>

#include <array>

#include "strata/core/fail.hpp"

namespace strata::detail {
namespace {

void check(bool succeeded) {
  if (!succeeded) fail("OpenSSL cannot compute a checksum; check its installation and OPENSSL_CONF");
}

EVP_MD_CTX* native(void* context) { return static_cast<EVP_MD_CTX*>(context); }

}  // namespace

digest::digest(algorithm kind)
    : context_(EVP_MD_CTX_new(), [](void* context) { EVP_MD_CTX_free(native(context)); }) {
  check(context_ != nullptr &&
        EVP_DigestInit_ex(native(context_.get()), kind == algorithm::sha1 ? EVP_sha1() : EVP_sha256(),
                          nullptr) == 1);
}

digest& digest::add(std::string_view bytes) {
  check(EVP_DigestUpdate(native(context_.get()), bytes.data(), bytes.size()) == 1);
  return *this;
}

std::string digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  check(EVP_DigestFinal_ex(native(context_.get()), bytes.data(), &size) == 1);
  return hexadecimal(std::span(bytes).first(size));
}

}  // namespace strata::detail
