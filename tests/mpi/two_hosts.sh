#!/bin/sh
# Runs `mpirun ARGUMENTS` with one rank on each of two hosts, which are network namespaces joined by one link
# and nothing else. The bytes that the first host sent over the link go into the file `sent`.
set -eu
case "${STAGE:-}" in
"")
  STAGE=first exec unshare --net $([ "$(id -u)" = 0 ] || echo --map-root-user) "$0" "$@"
  ;;
agent)
  # In the place of ssh: the host's name, and a command line for its shell.
  shift
  exec nsenter --target "$SECOND" --net --uts sh -c "$*"
  ;;
esac

unshare --net --uts sh -c 'hostname second && exec sleep 600' >/dev/null 2>&1 &
export SECOND=$!
folder=$(mktemp -d -p /tmp)
trap 'kill $SECOND; rm -r "$folder"' EXIT
until [ "$(cat /proc/$SECOND/comm)" = sleep ]; do sleep 0.01; done
ip link add link0 type veth peer name link0 netns $SECOND
configure='ip link set lo up && ip address add "$0/24" dev link0 && ip link set link0 up'
sh -c "$configure" 192.0.2.1
nsenter --target $SECOND --net sh -c "$configure" 192.0.2.2

# Open MPI would split a path with spaces.
cp "$0" "$folder/agent"
STAGE=agent mpirun --host 192.0.2.1,192.0.2.2 --mca plm_rsh_agent "$folder/agent" --mca btl self,tcp "$@"
awk '$1 == "link0:" { print $10 }' /proc/net/dev >sent
