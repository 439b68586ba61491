#pragma once

#include "strata/picture/read.hpp"

namespace strata::detail {

/// How a model that can see takes its pictures.
struct picture_input {
  token_id pad_token = 0;
  picture_budget budget;
};

/// Throws the `usage_error` for giving a picture to a model that cannot see.
[[noreturn]] void refuse_pictures();

}  // namespace strata::detail
