# Nothing is allowed but DNS, and what the policies below add.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: default}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: [{podSelector: {}}] # Within the namespace, each receiver's policy decides.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: postgres}
spec:
  podSelector: {matchLabels: {app: postgres}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: prefect-server}}}]
      ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: prefect-server}
spec:
  podSelector: {matchLabels: {app: prefect-server}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchExpressions: [{key: app, operator: In, values: [prefect-worker, register]}]}}]
      ports: [{port: 4200}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dask}
spec:
  podSelector: {matchExpressions: [{key: app, operator: In, values: [dask-scheduler, dask-worker]}]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchExpressions: [{key: app, operator: In, values: [dask-scheduler, dask-worker, prefect-worker]}]}
---
# For the object store, and the driver's first download of a model. Narrow it to your object store's addresses.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: object-store}
spec:
  podSelector: {matchExpressions: [{key: app, operator: In, values: [dask-worker, prefect-worker]}]}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 443}]
