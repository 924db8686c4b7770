# shellcheck shell=bash
# shellcheck disable=SC2154 # root and target are set by tools.sh.
# Generates the API's code as docs/clients.md says, and lints and builds the example clients with it.

# Sets GO_CLIENT. gRPC for Go comes from Debian 12's packages, which are unpacked and not installed.
build_go_client() {
  local debian=$root/.tools/grpc-go gopath=$target/clients/go
  need go gofmt buf
  if [[ ! -e $debian/complete ]]; then
    hash apt-get dpkg || refuse "The Go client is tested with Debian 12's packages, which need apt-get and dpkg."
    rm -rf "$debian"
    unpack_debian "$debian" protoc-gen-go protoc-gen-go-grpc golang-google-{grpc,protobuf,genproto}-dev \
      golang-github-golang-protobuf-1-5-dev golang-golang-x-{net,sys,text}-dev >&2
    touch "$debian/complete"
  fi
  rm -rf "$gopath"
  PATH=$debian/usr/bin:$PATH buf generate --template examples/clients/go/buf.gen.yaml --path proto/cloudgate \
    --output "$gopath/src/cloudgate.io"
  export GO_CLIENT=$target/clients/go-client
  (
    export GO111MODULE=off GOFLAGS='' GOTOOLCHAIN=local CGO_ENABLED=0 GOPATH=$gopath:$debian/usr/share/gocode
    cd examples/clients/go || exit
    diff main.go <(gofmt main.go)
    go vet main.go
    go build -o "$GO_CLIENT" main.go
  )
}

# Sets PYTHON_CLIENT.
build_python_client() {
  local example=$root/examples/clients/python python=$root/.tools/grpc-python generated=$target/clients/python
  need mypy
  if ! cmp -s "$example/requirements.txt" "$python/requirements.txt"; then
    need python3.11
    python3.11 -m venv --clear "$python"
    "$python/bin/pip" install --quiet --requirement "$example/requirements.txt"
    cp "$example/requirements.txt" "$python"
  fi
  rm -rf "$generated"
  mkdir -p "$generated"
  PATH=$python/bin:$PATH python -m grpc_tools.protoc --proto_path proto \
    {--python_out,--grpc_python_out,--mypy_out,--mypy_grpc_out}="$generated" proto/cloudgate/*/v1/*.proto
  (cd "$example" && MYPYPATH=$generated mypy --python-executable "$python/bin/python" --cache-dir /dev/null client.py)
  export PYTHON_CLIENT=$target/clients/python-client
  printf '#!/bin/bash\nPYTHONPATH=%q exec %q %q "$@"\n' "$generated" "$python/bin/python" "$example/client.py" >"$PYTHON_CLIENT"
  chmod +x "$PYTHON_CLIENT"
}
