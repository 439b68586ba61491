#include "strata/os/wakefulness.hpp"

namespace strata::detail {

stay_awake::stay_awake() = default;
stay_awake::~stay_awake() = default;

}  // namespace strata::detail
