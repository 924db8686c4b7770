# shellcheck shell=bash disable=SC2154 # The variables are those of scripts/one-node-cluster.
# Fetches the cluster's programs. Debian's are unpacked into .tools; nothing is installed system-wide.

DEBIAN_PACKAGES=(containerd runc libseccomp2 containernetworking-plugins busybox-static iptables
  libxtables12 libnftnl11 libmnl0 libnetfilter-conntrack3 libnfnetlink0 prometheus)
debian=$root/.tools/debian-$(cksum <<<"${DEBIAN_PACKAGES[*]}" | cut -d' ' -f1)

install_packages() {
  local program
  for program in apt-get dpkg ip unshare setpriv flock openssl; do
    command -v "$program" >/dev/null || die "$program is missing"
  done
  need etcd coredns kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl helm curl jq || exit 125
  unpack_debian_packages
}

unpack_debian_packages() (
  mkdir -p "$root/.tools"
  exec 9>"$root/.tools/debian.lock"
  flock 9
  [[ ! -e $debian/complete ]] || exit 0
  say "unpacking Debian's packages into $debian"
  rm -rf "$debian"
  mkdir -p "$debian/links"
  unpack_debian "$debian" "${DEBIAN_PACKAGES[@]}"
  cd "$debian/links" || exit
  ln -s ../usr/bin/{ctr,prometheus,promtool} .
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "../usr/sbin/$name"; done
  touch "$debian/complete"
)
