#pragma once

namespace strata::detail {

/// The processor time that all this process's threads have had.
double process_cpu_seconds();

}  // namespace strata::detail
