# A public address, open to the internet.
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    service.beta.kubernetes.io/azure-dns-label-name: example-web
spec:
  type: LoadBalancer
  selector: {app: web}
  ports:
    - {name: http, port: 80}
    - {name: https, port: 443}
---
# A public address that only the office may reach, with the clients' own addresses preserved.
apiVersion: v1
kind: Service
metadata:
  name: admin
  annotations:
    service.beta.kubernetes.io/azure-deny-all-except-load-balancer-source-ranges: "true"
spec:
  type: LoadBalancer
  selector: {app: admin}
  externalTrafficPolicy: Local
  loadBalancerSourceRanges: [203.0.113.0/24]
  ports:
    - {port: 8443}
---
# A fixed private address in a subnet of its own.
apiVersion: v1
kind: Service
metadata:
  name: queue
  annotations:
    service.beta.kubernetes.io/azure-load-balancer-internal: "true"
    service.beta.kubernetes.io/azure-load-balancer-internal-subnet: frontends
    service.beta.kubernetes.io/azure-load-balancer-ipv4: 10.225.0.40
    service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout: "30"
spec:
  type: LoadBalancer
  selector: {app: queue}
  ports:
    - {port: 5672}
