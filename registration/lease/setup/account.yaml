apiVersion: v1
kind: Namespace
metadata:
  name: "$NAMESPACE"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodegate
  namespace: "$NAMESPACE"
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: nodegate-token
  namespace: "$NAMESPACE"
  annotations:
    kubernetes.io/service-account.name: nodegate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodegate
  namespace: "$NAMESPACE"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    # Hosts make each cluster's etcd slot, and create cannot be limited by name.
    verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodegate
  namespace: "$NAMESPACE"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodegate
subjects:
  - kind: ServiceAccount
    name: nodegate
    namespace: "$NAMESPACE"
