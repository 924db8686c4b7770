# shellcheck shell=bash
# shellcheck disable=SC2154 # root and target are set by tools.sh.
# Builds VMware's vCenter simulator from Debian 12's govmomi 0.24 sources, which are unpacked and not installed.

# Sets VCSIM, unless it names a binary already.
need_vcsim() {
  [[ -z ${VCSIM:-} ]] || return 0
  local sources=$root/.tools/govmomi package
  need go
  if [[ ! -d $sources/root ]]; then
    hash apt-get dpkg || refuse "vcsim is built from Debian 12's packages. Elsewhere, set VCSIM to a build of tests/vcsim."
    rm -rf "$sources" && mkdir -p "$sources"
    (cd "$sources" && apt-get download 'golang-github-vmware-govmomi-dev=0.24.*' golang-github-google-uuid-dev) >&2 ||
      refuse "apt-get cannot supply govmomi 0.24. It needs Debian 12's package lists, from apt-get update."
    for package in "$sources"/*.deb; do dpkg --extract "$package" "$sources/unpacking"; done
    mv "$sources/unpacking" "$sources/root"
  fi
  export VCSIM=$target/vcsim
  GO111MODULE=off GOFLAGS='' GOTOOLCHAIN=local CGO_ENABLED=0 GOPATH=$sources/root/usr/share/gocode \
    go build -o "$VCSIM" "$root"/tests/vcsim/*.go
}
