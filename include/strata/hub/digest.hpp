#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace strata::detail {

/// By OpenSSL, or by Windows itself.
class digest {
 public:
  enum class algorithm { sha1, sha256 };

  explicit digest(algorithm kind);

  digest& add(std::string_view bytes);
  /// In lower-case hexadecimal. Nothing may be added afterwards.
  std::string finish();

 private:
  static std::string hexadecimal(std::span<const unsigned char> bytes);

  std::unique_ptr<void, void (*)(void*)> context_;
};

}  // namespace strata::detail
