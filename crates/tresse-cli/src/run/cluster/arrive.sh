# What a host's shell runs to become an agent. $1 is the launcher's path, $2 its release and $3 its length.
# A host that lacks that very program asks for it, and keeps it in a directory that only the user can change.
[ "$("$1" release 2>/dev/null </dev/null)" = "$2" ] && exec "$1" agent
umask 077
for place in "${XDG_CACHE_HOME:-$HOME/.cache}/tresse" "${TMPDIR:-/tmp}/tresse-$(id -u)"; do
  mkdir -p "$place/$2" 2>/dev/null && [ -n "$(find "$place" -prune -type d -user "$(id -u)" ! -perm -002)" ] || continue
  own=$place/$2/tresse-$3
  if [ ! -x "$own" ]; then
    part=$(mktemp "$own.XXXXXX" 2>/dev/null) || continue
    echo @tresse-wanted
    if ! { head -c "$3" >"$part" && [ "$(wc -c <"$part")" -eq "$3" ] && chmod 700 "$part" && mv "$part" "$own"; }; then
      rm -f "$part"
      exit 1
    fi
  fi
  exec "$own" agent
done
echo "it has no Tresse at $1, and no directory to put one in" >&2
exit 1
