// Creates a load balancer through cloudgate's gateway, reads it back and deletes it.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	commonv1 "cloudgate.io/api/cloudgate/common/v1"
	loadbalancerv1 "cloudgate.io/api/cloudgate/loadbalancer/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// A real load balancer takes over a minute to write.
const deadline = 10 * time.Minute

func main() {
	gateway := flag.String("gateway", "127.0.0.1:7400", "the gateway's address")
	tlsDir := flag.String("tls-dir", "", "a folder with ca.crt, tls.crt and tls.key")
	cluster := flag.String("cluster-name", "demo", "as given to cloudgate's controller")
	flag.Parse()

	connection, err := connect(*gateway, *tlsDir)
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	client := loadbalancerv1.NewLoadBalancerServiceClient(connection)
	if err := run(ctx, client, &commonv1.Cluster{Name: *cluster}); err != nil {
		log.Fatal(err)
	}
}

func connect(gateway, tlsDir string) (*grpc.ClientConn, error) {
	if tlsDir == "" {
		return grpc.Dial(gateway, grpc.WithInsecure())
	}
	certificate, err := tls.LoadX509KeyPair(filepath.Join(tlsDir, "tls.crt"), filepath.Join(tlsDir, "tls.key"))
	if err != nil {
		return nil, err
	}
	authority, err := os.ReadFile(filepath.Join(tlsDir, "ca.crt"))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		return nil, fmt.Errorf("%s/ca.crt holds no certificate", tlsDir)
	}
	// The gateway's certificate has its identity, and no host name.
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: roots, ServerName: "gateway.cloudgate"}
	return grpc.Dial(gateway, grpc.WithTransportCredentials(credentials.NewTLS(config)))
}

func run(ctx context.Context, client loadbalancerv1.LoadBalancerServiceClient, cluster *commonv1.Cluster) error {
	service := &loadbalancerv1.Service{
		Namespace: "default",
		Name:      "mail-from-go",
		// Cloud resources are named after this, so use the UID of the object that the load balancer is for.
		Uid:   "6f1d3c52-8a47-4b0e-9d21-5c7e0a93b4f8",
		Ports: []*loadbalancerv1.Port{{Port: 25, NodePort: 30025}},
	}

	plan, err := client.Plan(ctx, &loadbalancerv1.PlanRequest{Cluster: cluster, Service: service})
	if err != nil {
		return fmt.Errorf("plan: %w", err)
	}
	fmt.Printf("planned %d changes\n", len(plan.GetChanges()))

	ensured, err := client.Ensure(ctx, &loadbalancerv1.EnsureRequest{Cluster: cluster, Service: service})
	if err != nil {
		return fmt.Errorf("ensure: %w", err)
	}
	// Each later call needs the addresses, as a Service has them in its status.
	service.Ingress = ensured.GetOutcome().GetIngress()
	for _, reason := range ensured.GetOutcome().GetUnserved() {
		fmt.Println("not ready:", reason.GetMessage())
	}

	found, err := client.Get(ctx, &loadbalancerv1.GetRequest{Cluster: cluster, Service: service})
	if err != nil {
		return fmt.Errorf("get: %w", err)
	}
	for _, ingress := range found.GetIngress() {
		fmt.Println("served at", ingress.GetIp())
	}

	if _, err := client.Delete(ctx, &loadbalancerv1.DeleteRequest{Cluster: cluster, Service: service}); err != nil {
		return fmt.Errorf("delete: %w", err)
	}
	fmt.Println("deleted")
	return nil
}
