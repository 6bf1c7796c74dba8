#compdef tresse
if ((CURRENT == 2)); then
  compadd -- @COMMANDS@
elif [[ $PREFIX == -* && $words[2] == (run|exec|doctor|info) ]]; then
  compadd -- @FLAGS@
else
  _files
fi
