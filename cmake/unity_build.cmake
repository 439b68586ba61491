# STRATA_UNITY_BUILD: each target that spends its compile time on the JSON library is one unit, and pays for it once.
# So two files of such a target must not give one private name to different things.
block()
  foreach(target strata_gguf strata_chat strata_kv strata_runtime strata_hub strata_serve_api strata_common
                 strata_server strata-cli)
    if(TARGET ${target})
      set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    endif()
  endforeach()
endblock()
