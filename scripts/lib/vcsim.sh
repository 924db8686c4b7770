# shellcheck shell=bash
# shellcheck disable=SC2154 # root and target are set by tools.sh.
# Builds VMware's vCenter simulator from Debian 12's govmomi 0.24 sources, which are unpacked and not installed.

# Sets VCSIM, unless it names a binary already.
need_vcsim() {
  [[ -z ${VCSIM:-} ]] || return 0
  local sources=$root/.tools/govmomi
  need go
  if [[ ! -e $sources/complete ]]; then
    hash apt-get dpkg || refuse "vcsim is built from Debian 12's packages. Elsewhere, set VCSIM to a build of tests/vcsim."
    rm -rf "$sources"
    unpack_debian "$sources" 'golang-github-vmware-govmomi-dev=0.24.*' golang-github-google-uuid-dev >&2
    touch "$sources/complete"
  fi
  export VCSIM=$target/vcsim
  GO111MODULE=off GOFLAGS='' GOTOOLCHAIN=local CGO_ENABLED=0 GOPATH=$sources/usr/share/gocode \
    go build -o "$VCSIM" "$root"/tests/vcsim/*.go
}
