#include "strata/serve/options.hpp"

namespace strata::detail::serve {

std::string_view server_version() { return STRATA_VERSION; }

}  // namespace strata::detail::serve
