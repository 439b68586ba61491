# shellcheck shell=bash
# Completes the commands and flags that the program's own --help lists, and otherwise file names.
_strata() {
  local word=${COMP_WORDS[COMP_CWORD]} ask=("$1") words
  if [[ ${1##*/} == strata-cli ]] && ((COMP_CWORD == 1)) && [[ $word != -* ]]; then
    words=$("$1" --help | sed -n '/^Subcommands:/,$ s/^  \([a-z]\+\) .*/\1/p')
  elif [[ $word == -* ]]; then
    if [[ ${1##*/} == strata-cli ]] && ((COMP_CWORD > 1)); then ask+=("${COMP_WORDS[1]}"); fi
    words=$("${ask[@]}" --help 2>/dev/null |
      sed -nE 's/^  --\[no-\]([a-z-]+).*/--\1 --no-\1/p; s/^  (-[a-z],)?(--[a-z-]+).*/\2/p')
  fi
  mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "$word")
}
complete -o default -F _strata strata-cli strata-server
