#pragma once

// Bicubic resizing of RGB pictures, one side at a time. The arithmetic is Pillow's, with which the models'
// training pictures were resized: the filter widens when it shrinks, and each pass rounds to 8 bits.

#include "bitmap.hpp"

namespace strata::detail {

bitmap with_width(bitmap picture, int width);
bitmap with_height(bitmap picture, int height);

}  // namespace strata::detail
