# shellcheck shell=bash disable=SC2154 # The variables are those of scripts/test-cluster.
# Keeps the cluster apart from the machine that it runs on.

# Runs the script again as PID 1 of new namespaces, so that its death ends all within. Never returns.
rerun_in_namespaces() {
  state=$(mktemp -d -t test-cluster.XXXXXX) cgroups=() child=''
  trap tear_down EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
  # New cgroups below the caller's, whose limits still apply.
  while IFS=: read -r _ controller path; do
    controller=${controller#name=}
    parent=/sys/fs/cgroup/${controller:-unified}$path
    [[ -d $parent ]] || continue
    mkdir "$parent/${state##*/}"
    cgroups+=("$parent/${state##*/}")
    [[ $controller != cpuset ]] || cp "$parent"/cpuset.{cpus,mems} "${cgroups[-1]}"
    # Whatever runs away then ends the cluster, and not the machine. Files in its tmpfs mounts count too.
    [[ $controller != memory ]] || echo 8G >"${cgroups[-1]}/memory.limit_in_bytes"
    [[ $controller != pids ]] || echo 10000 >"${cgroups[-1]}/pids.max"
  done </proc/self/cgroup
  (
    for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
    # The process ID is how something outside finds the namespaces.
    exec env --default-signal=INT,QUIT "TEST_CLUSTER_STATE=$state" "TEST_CLUSTER_PID=$BASHPID" setpriv --pdeathsig KILL \
      unshare --net --mount --pid --uts --ipc --cgroup --mount-proc --kill-child bash "$0" "$@"
  ) <&0 &
  child=$!
  local status=0
  wait "$child" || status=$?
  child=''
  exit "$status"
}

tear_down() {
  trap '' HUP INT TERM
  [[ -z $child ]] || { kill -KILL "$child" && wait "$child"; } 2>/dev/null || true
  for cgroup in "${cgroups[@]}"; do
    for _ in {1..100}; do
      find "$cgroup" -type d -delete 2>/dev/null && break
      sleep 0.1
    done
    [[ ! -d $cgroup ]] || say "could not remove $cgroup"
  done
  rmdir "$state"
}

# Sets the cluster's new namespaces up, and leaves the shell in the state folder.
isolate_cluster() {
  mount -t tmpfs -o mode=700 state "$state"
  cd "$state" || exit
  mkdir -p "$logs"
  isolate_host
  mask /etc/resolv.conf "nameserver $control_ip"
}

# What the cluster and each node in a cloud have of their own. This and the next keep files in the current folder.
isolate_host() {
  mount --no-mtab -t tmpfs -o mode=755 run /run
  mkdir masks
  isolate_cgroups
  isolate_sysctls
}

isolate_node() { # NAME ADDRESS
  mkdir upper work
  mount -t tmpfs -o mode=755 log /var/log
  mount -t overlay -o "lowerdir=/var/lib,upperdir=$PWD/upper,workdir=$PWD/work" lib /var/lib
  share_cpu
  hostname "$1"
  mask /etc/hosts "127.0.0.1 localhost"$'\n'"$2 $1"
  mount --make-rshared / # Reaches the pods only: unshare has cut the tie to the machine.
  echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables >/dev/null
}

# Each of these mounts shows the cluster's subtree only.
isolate_cgroups() {
  umount -R /sys
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs cgroup /sys/fs/cgroup
  while IFS=: read -r _ controller _; do
    local folder=/sys/fs/cgroup/${controller#name=}
    case $controller in
      '') mount --mkdir -t cgroup2 cgroup2 "${folder}unified" ;;
      name=*) mount --mkdir -t cgroup -o "none,$controller" cgroup "$folder" ;;
      *) mount --mkdir -t cgroup -o "$controller" cgroup "$folder" ;;
    esac
  done </proc/self/cgroup
}

# As on a real node, the pods together outweigh the daemons, which this shell goes on to start.
# Otherwise each daemon's thread would count as much as all pods, and a burst of starts would stall them.
share_cpu() {
  local cpu
  cpu=$(findmnt --first-only --noheadings --types cgroup --options cpu --output TARGET) || return 0
  mkdir "$cpu"/{daemons,k8s.io}
  echo $((1024 * $(nproc))) >"$cpu/k8s.io/cpu.shares"
  echo "$BASHPID" >"$cpu/daemons/cgroup.procs"
}

# Gives all that this shell goes on to start one share of the CPU, as a machine of its own would have.
# Each node has 1024, so neither a busy node nor a test with many threads starves the others.
take_cpu_share() { # NAME WEIGHT
  local cpu
  cpu=$(findmnt --first-only --noheadings --types cgroup --options cpu --output TARGET) || return 0
  mkdir "$cpu/$1"
  echo "$2" >"$cpu/$1/cpu.shares"
  echo "$BASHPID" >"$cpu/$1/cgroup.procs"
}

# Only the namespace's own network settings stay writable. The kubelet would set six machine-wide ones,
# so it is shown plain files that already hold the values it wants.
isolate_sysctls() {
  mount --bind /proc/sys/net /proc/sys/net
  mount --rbind /proc/sys /proc/sys
  mount -o remount,bind,ro /proc/sys
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    mask "/proc/sys/${setting%=*}" "${setting#*=}"
  done
}

mask() { # FILE CONTENT
  echo "$2" >"masks/${1##*/}"
  mount --bind "masks/${1##*/}" "$1"
}
