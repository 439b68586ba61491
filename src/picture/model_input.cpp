#include "strata/picture/model_input.hpp"

#include "strata/core/fail.hpp"

namespace strata::detail {

void refuse_pictures() {
  fail<usage_error>("this model has no vision tower, so it cannot see pictures; give its tower with {}",
                    option_name("mmproj_file"));
}

}  // namespace strata::detail
