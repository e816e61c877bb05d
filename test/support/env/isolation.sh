# PID 1 of the namespaces that isolation.ts creates. Arguments: PACKAGES SCRATCH private|shared COMMAND...
set -eu
packages=$1 scratch=$2 network=$3
shift 3

for directory in usr etc var opt; do
  mkdir -p "$scratch/$directory/upper" "$scratch/$directory/work" "$packages/$directory"
  mount -t overlay overlay "/$directory" \
    -o "lowerdir=/$directory:$packages/$directory,upperdir=$scratch/$directory/upper,workdir=$scratch/$directory/work"
done
ldconfig
mkdir "$scratch/tmp"
export TMPDIR="$scratch/tmp"

if [ "$network" = private ]; then
  mount -t tmpfs tmpfs /run
  # overlayfs cannot be the upper layer of another overlay.
  for directory in kubelet containerd; do
    mkdir -p "$scratch/$directory" "/var/lib/$directory"
    mount --bind "$scratch/$directory" "/var/lib/$directory"
  done

  # kubelet would set these sysctls for the whole machine, unless they already have these values.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  # Read-only cgroups keep containers under the caller's resource limits.
  findmnt -rn -t cgroup,cgroup2 -o TARGET | xargs -n 1 mount -o remount,bind,ro
  mount --make-rshared /

  # Both ends of the veth pair are in this namespace, so no traffic leaves it.
  hostname node
  ip link set lo up
  ip link add eth0 type veth peer name eth0-peer
  ip address add 192.168.99.2/24 dev eth0
  ip link set eth0-peer up
  ip link set eth0 up
  ip route add default via 192.168.99.1
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo "192.168.99.2 node" >>/etc/hosts
fi

# No exec: PID 1 must reap orphaned processes, which a shell does.
"$@"
