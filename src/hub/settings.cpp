#include "strata/hub/settings.hpp"

#include <cstdlib>
#include <sstream>

#include "strata/core/error.hpp"
#include "strata/core/strings.hpp"
#include "strata/core/wording.hpp"
#include "strata/text/text_file.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

/// Returns an environment variable, or `fallback` if it is unset or empty.
std::string variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

/// Returns a path from an environment variable. It expands a leading "~/", which a systemd unit or a
/// Dockerfile leaves as it is.
fs::path path_variable(const char* name, const fs::path& fallback) {
  const std::string value = variable(name, fallback.string());
  const fs::path home = variable("HOME", variable("USERPROFILE", "."));
  return value.starts_with("~/") ? home / value.substr(2) : fs::path(value);
}

/// Empty if the file is missing or is not text, since only some downloads need a token.
std::string first_word_of(const fs::path& path) try {
  std::string word;
  std::istringstream(read_text_file(path)) >> word;
  return word;
} catch (const error&) {
  return {};
}

}  // namespace

hub_settings hub_settings::from_environment() {
  const fs::path home = path_variable("HF_HOME", path_variable("XDG_CACHE_HOME", "~/.cache") / "huggingface");
  const std::string offline = lower_case(variable("HF_HUB_OFFLINE"));
  std::string endpoint(trimmed(variable("HF_ENDPOINT", "https://huggingface.co")));
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  std::string token(trimmed(without_byte_order_mark(variable("HF_TOKEN"))));
  if (token.empty()) token = first_word_of(path_variable("HF_TOKEN_PATH", home / "token"));
  const fs::path certificates = path_variable(
      "SSL_CERT_FILE", path_variable("REQUESTS_CA_BUNDLE", path_variable("CURL_CA_BUNDLE", "")));
  return {.endpoint = endpoint,
          .token = token,
          .certificates = {certificates.string(), path_variable("SSL_CERT_DIR", "").string()},
          .offline = offline == "1" || offline == "on" || offline == "yes" || offline == "true",
          .downloads = path_variable("HF_HUB_CACHE", path_variable("HUGGINGFACE_HUB_CACHE", home / "hub")),
          .conversions = path_variable("HF_ASSETS_CACHE", home / "assets") / "strata" / "converted"};
}

}  // namespace strata::detail
