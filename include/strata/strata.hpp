#pragma once

// Everything that a program needs to run a model with the built-in policies. A program with custom policies
// also includes <strata/engine.hpp> and <strata/backends.hpp>.

#include "strata/any_engine.hpp"
#include "strata/core/error.hpp"
#include "strata/evaluation.hpp"
#include "strata/text/detokenizer.hpp"
#include "strata/text/model_text.hpp"
