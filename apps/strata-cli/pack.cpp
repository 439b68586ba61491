#include "commands.hpp"
#include "strata/core/fail.hpp"

namespace strata::app {

void run_pack(const arguments& /*args*/) { detail::fail("pack is not written yet; use another command"); }

}  // namespace strata::app
