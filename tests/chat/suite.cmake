strata_suite(chat strata_chat)
