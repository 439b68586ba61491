#include "commands.hpp"
#include "strata/core/fail.hpp"

namespace strata::app {

void run_doctor(const arguments& /*args*/) { detail::fail("doctor is not written yet; use another command"); }

}  // namespace strata::app
