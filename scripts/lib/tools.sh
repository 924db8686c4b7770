# shellcheck shell=bash
# Finds the programs that the scripts need, installing them from conda-forge into .tools if they are missing.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
[[ $target == /* ]] || target=$root/$target

package_of() {
  case $1 in
    kube-* | kubelet) echo kubernetes-server=1.34 ;;
    kubectl) echo kubernetes-client=1.34 ;;
    go | gofmt) echo go-nocgo ;;
    helm) echo kubernetes-helm=4 ;;
    python3.11) echo python=3.11 ;;
    *) echo "$1" ;;
  esac
}

# Puts one program on PATH, or says why it cannot.
provide() {
  local program=$1 package prefix installer
  command -v "$program" >/dev/null && return
  package=$(package_of "$program")
  prefix=$root/.tools/${package%%=*}
  if [[ ! -x $prefix/bin/$program ]]; then
    if ! installer=$(command -v micromamba || command -v conda); then
      echo "$program is missing. Install it, or install micromamba or conda, which will then fetch it." >&2
      return 1
    fi
    echo "Installing $program into .tools" >&2
    rm -rf "$prefix"
    if ! "$installer" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      "$package" >&2; then
      echo "$program is missing, and conda-forge could not supply it." >&2
      return 1
    fi
  fi
  # A link for each program, so that the libraries and tools installed with it shadow nothing.
  mkdir -p "$root/.tools/bin"
  ln -sf "$prefix/bin/$program" "$root/.tools/bin/$program"
  [[ :$PATH: == *":$root/.tools/bin:"* ]] || export PATH=$PATH:$root/.tools/bin
}

# Tries every program, and fails if any is missing.
need() {
  local program status=0
  for program; do provide "$program" || status=1; done
  return $status
}

# Unpacks Debian's packages into a folder, with package lists of its own. Nothing is installed.
unpack_debian() (
  folder=$1
  mkdir -p "$folder/download/lists/partial"
  cd "$folder/download" || exit
  printf '#clear APT::Update::%s;\n' Post-Invoke Post-Invoke-Success >apt.conf
  apt=(apt-get -qq -c apt.conf -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User=root)
  "${apt[@]}" update
  "${apt[@]}" download "${@:2}"
  for package in *.deb; do dpkg -x "$package" "$folder"; done
  rm -rf "$folder/download"
)

need_rust() {
  command -v cargo >/dev/null || { echo "cargo is missing. Install Rust 1.95 or later from https://rustup.rs." >&2; return 1; }
  command -v cc >/dev/null || { echo "A C compiler (cc) is missing. The TLS library needs one." >&2; return 1; }
}

refuse() {
  echo "$1" >&2
  exit 2
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^set /s/^# \{0,1\}//p' "$0"; }
