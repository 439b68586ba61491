strata_suite(picture strata_picture)
