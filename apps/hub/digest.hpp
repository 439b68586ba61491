#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>

namespace strata::detail {

class digest {
 public:
  enum class algorithm { sha1, sha256 };

  explicit digest(algorithm kind);

  digest& add(std::string_view bytes);
  /// In lower-case hexadecimal. Nothing may be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_;
};

}  // namespace strata::detail
