# A floating IP that only the office may reach.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: LoadBalancer
  selector: {app: web}
  loadBalancerSourceRanges: [203.0.113.0/24]
  ports:
    - {name: http, port: 80}
    - {name: https, port: 443}
---
# The clients' addresses arrive by the PROXY protocol, and only nodes with a pod get traffic.
apiVersion: v1
kind: Service
metadata:
  name: ingress
  annotations:
    loadbalancer.openstack.org/proxy-protocol: v2
    loadbalancer.openstack.org/enable-health-monitor: "true"
spec:
  type: LoadBalancer
  selector: {app: ingress}
  externalTrafficPolicy: Local
  ports:
    - {port: 443}
---
# A private address, published under a name.
apiVersion: v1
kind: Service
metadata:
  name: queue
  annotations:
    service.beta.kubernetes.io/openstack-internal-load-balancer: "true"
    loadbalancer.openstack.org/hostname: queue.example.com
    loadbalancer.openstack.org/timeout-client-data: "1800000"
spec:
  type: LoadBalancer
  selector: {app: queue}
  ports:
    - {port: 5672}
