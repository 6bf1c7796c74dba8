# shellcheck shell=bash
_tresse() {
  local word=${COMP_WORDS[COMP_CWORD]} choices=
  if ((COMP_CWORD == 1)); then
    choices="@COMMANDS@"
  elif [[ $word == -* && ${COMP_WORDS[1]} =~ ^(run|exec|doctor|info)$ ]]; then
    choices="@FLAGS@"
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _tresse tresse
