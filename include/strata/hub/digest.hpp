#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace strata::detail {

/// An incremental SHA-1 or SHA-256 checksum, computed by OpenSSL, or by BCrypt on Windows.
class digest {
 public:
  enum class algorithm { sha1, sha256 };

  explicit digest(algorithm kind);

  digest& add(std::string_view bytes);
  /// Returns the checksum in lower-case hexadecimal. Do not call `add` afterwards.
  std::string finish();

 private:
  static std::string hexadecimal(std::span<const unsigned char> bytes);

  std::unique_ptr<void, void (*)(void*)> context_;
};

}  // namespace strata::detail
