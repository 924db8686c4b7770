// Command vcsim serves VMware's vCenter simulator on loopback, with a few routes under /testbed/ that play
// the parts of guests and administrators. Debian's govmomi package has the simulator but no command for it.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"

	"github.com/vmware/govmomi"
	"github.com/vmware/govmomi/simulator"
	_ "github.com/vmware/govmomi/vapi/simulator"
)

var (
	site     = flag.String("site", "site", "what the names of its tags begin with")
	password = flag.String("password", "pass", "the password of the user named user")
	tlsDir   = flag.String("tls-dir", "", "the folder with tls.crt and tls.key")
	machines = flag.Int("machines", 2, "VMs for each of the 4 clusters")
	hosts    = flag.Int("hosts", 2, "hosts in each cluster")
	idle     = flag.Duration("idle", 0, "how long a session may lie idle; 0 is for ever")

	soapMethod = regexp.MustCompile(`Body><(\w+)`)
)

func must(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// testbed reaches the simulator on a port of its own, so that only the client's calls are recorded.
type testbed struct {
	simulator http.Handler
	admin     *url.URL
	mutex     sync.Mutex
	calls     []string
}

func (bed *testbed) asAdmin(work func(context.Context, *govmomi.Client)) {
	ctx := context.Background()
	client, err := govmomi.NewClient(ctx, bed.admin, true)
	must(err)
	work(ctx, client)
	must(client.Logout(ctx))
}

func (bed *testbed) record(request *http.Request) {
	body, err := io.ReadAll(request.Body)
	must(err)
	request.Body = io.NopCloser(bytes.NewReader(body))
	call := request.Method + " " + request.URL.RequestURI()
	if method := soapMethod.FindSubmatch(body); method != nil {
		call = string(method[1])
	}
	bed.mutex.Lock()
	defer bed.mutex.Unlock()
	bed.calls = append(bed.calls, call)
}

func (bed *testbed) ServeHTTP(writer http.ResponseWriter, request *http.Request) {
	var reply any
	var name string
	read := func(into any) { must(json.NewDecoder(request.Body).Decode(into)) }
	switch request.URL.Path {
	case "/testbed/calls":
		bed.mutex.Lock()
		reply = append([]string{}, bed.calls...)
		bed.mutex.Unlock()
	case "/testbed/sessions":
		reply = bed.sessions()
	case "/testbed/guests":
		var guests []guest
		read(&guests)
		reply = boot(guests)
	case "/testbed/power-off":
		read(&name)
		bed.powerOff(name, false)
	case "/testbed/destroy":
		read(&name)
		bed.powerOff(name, true)
	case "/testbed/lose-datastore":
		read(&name)
		loseDatastore(name)
	default:
		bed.record(request)
		bed.simulator.ServeHTTP(writer, request)
		return
	}
	must(json.NewEncoder(writer).Encode(reply))
}

func main() {
	flag.Parse()
	model := simulator.VPX()
	model.Datacenter, model.Cluster, model.Host = 2, 2, 0
	model.ClusterHost, model.Machine = *hosts, *machines
	defer model.Remove()
	must(model.Create())
	model.Service.Listen = &url.URL{Host: "127.0.0.1:0", User: url.UserPassword("user", *password)}
	model.Service.RegisterEndpoints = true
	bed := &testbed{admin: model.Service.NewServer().URL, simulator: model.Service.ServeMux}
	bed.furnish()
	simulator.SessionIdleTimeout = *idle

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	go func() {
		must(http.ServeTLS(listener, bed, filepath.Join(*tlsDir, "tls.crt"), filepath.Join(*tlsDir, "tls.key")))
	}()
	fmt.Println("listening on", listener.Addr())
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	<-stop
}
