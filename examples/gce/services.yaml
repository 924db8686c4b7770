# An external load balancer, open to two ranges.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: LoadBalancer
  selector: {app: web}
  ports: [{port: 443}]
  loadBalancerSourceRanges: [192.0.2.0/24, 198.51.100.0/24]
---
# An internal one, which clients in any region can reach.
apiVersion: v1
kind: Service
metadata:
  name: database
  annotations:
    networking.gke.io/load-balancer-type: Internal
    networking.gke.io/internal-load-balancer-allow-global-access: "true"
spec:
  type: LoadBalancer
  selector: {app: database}
  ports: [{port: 5432}]
---
# On the standard tier. Only nodes with a pod get traffic, and pods see the client's address.
apiVersion: v1
kind: Service
metadata:
  name: game
  annotations:
    cloud.google.com/network-tier: Standard
spec:
  type: LoadBalancer
  selector: {app: game}
  externalTrafficPolicy: Local
  ports: [{port: 7777, protocol: UDP}]
