# Tests on published models, which they download on first use.
strata_suite(real strata::strata strata_hub)
set_tests_properties(real PROPERTIES LABELS real)
