#include "reader.hpp"
#include "strata/model/architecture.hpp"

namespace strata {

bool model_keys::flag(std::string_view key, bool fallback) const { return file_.flag(key, fallback); }

int model_keys::integer(std::string_view key, int least, int most, int fallback) const {
  return file_.count(key, least, most, fallback);
}

float model_keys::real(std::string_view key, float fallback) const { return file_.real(key, fallback); }

void model_keys::ignore(std::string_view key) const { file_.use_key(key); }

}  // namespace strata
