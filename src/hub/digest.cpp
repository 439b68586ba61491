#include "strata/hub/digest.hpp"

#include <fmt/core.h>

namespace strata::detail {

std::string digest::hexadecimal(std::span<const unsigned char> bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace strata::detail
