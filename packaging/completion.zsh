#compdef strata-cli strata-server
# Completes the commands and flags that the program's own --help lists, and otherwise file names.
local -a ask=($words[1])
if [[ $service == strata-cli ]]; then
  if ((CURRENT == 2)); then
    compadd -- $($ask --help | sed -n '/^Subcommands:/,$ s/^  \([a-z]\+\) .*/\1/p')
    return
  fi
  ask+=($words[2])
fi
if [[ $PREFIX == -* ]]; then
  compadd -- $($ask --help 2>/dev/null |
    sed -nE 's/^  --\[no-\]([a-z-]+).*/--\1 --no-\1/p; s/^  (-[a-z],)?(--[a-z-]+).*/\2/p')
else
  _files
fi
