---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: nodegate-etcd
  namespace: kube-system
  labels:
    nodegate.io/slot: etcd
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "nodegate-lock-$NAMESPACE"
  namespace: kube-system
rules:
  # The cluster's lock is made above, so hosts need not create it, and can touch no other Lease here.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodegate-etcd]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "nodegate-lock-$NAMESPACE"
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "nodegate-lock-$NAMESPACE"
subjects:
  - kind: ServiceAccount
    name: nodegate
    namespace: "$NAMESPACE"
