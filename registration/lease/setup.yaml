apiVersion: v1
kind: Namespace
metadata:
  name: "{{.Namespace}}"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodegate
  namespace: "{{.Namespace}}"
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: nodegate-token
  namespace: "{{.Namespace}}"
  annotations:
    kubernetes.io/service-account.name: nodegate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodegate
  namespace: "{{.Namespace}}"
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
  namespace: "{{.Namespace}}"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodegate
subjects:
  - kind: ServiceAccount
    name: nodegate
    namespace: "{{.Namespace}}"
{{- range .Slots}}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{.}}
  namespace: "{{$.Namespace}}"
  labels:
    nodegate.io/slot: register
{{- end}}
{{- if .Inside}}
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
  name: "nodegate-lock-{{.Namespace}}"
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
  name: "nodegate-lock-{{.Namespace}}"
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "nodegate-lock-{{.Namespace}}"
subjects:
  - kind: ServiceAccount
    name: nodegate
    namespace: "{{.Namespace}}"
{{- end}}
