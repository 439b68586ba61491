// This file is compiled separately for each test program, so that they can share all the other object files.

#include "engine/goldens.hpp"

const bool strata::test::has_gpu = STRATA_TEST_HAS_GPU;
