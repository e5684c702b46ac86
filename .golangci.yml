version: "2"
linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    staticcheck:
      checks: [all, -ST1000, -QF1001]
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^rancher\.(Client\.(Find|Drain|Uncordon|Delete)|Kube\.(DeleteNode|SetMark|Evict)|Repairs\.Apply)$
          msg: only agent/cluster resolves a cluster, or changes its nodes
    depguard:
      rules:
        # The product links no test code, and only internal/docker calls Docker's library.
        product:
          files: ["!$test", "!**/test/**"]
          deny:
            - pkg: github.com/nodegate/nodegate/test
            - pkg: k8s.io/api/core
              desc: it adds 4 MB to the binary, and nearly as much to every host's memory
            - pkg: text/template
              desc: it calls methods by name, so the linker would keep every method of every type
        docker:
          files: ["!$test", "!**/test/**", "!**/internal/docker/**"]
          deny:
            - pkg: github.com/docker/docker
        # Imports run one way: cmd, agent, registration, preflight, systemd, internal.
        registration:
          files: ["${base-path}/registration/**", "!$test"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent
        preflight:
          files: ["${base-path}/preflight/**", "!$test"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent
            - pkg: github.com/nodegate/nodegate/registration
        systemd:
          files: ["${base-path}/systemd/**", "!$test"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent
            - pkg: github.com/nodegate/nodegate/registration
            - pkg: github.com/nodegate/nodegate/preflight
        internal:
          files: ["${base-path}/internal/**", "!$test"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent
            - pkg: github.com/nodegate/nodegate/registration
            - pkg: github.com/nodegate/nodegate/preflight
            - pkg: github.com/nodegate/nodegate/systemd
        # In agent, the verbs use join, health, fleet and seal. Those use the two handles, which do not know each other.
        handles:
          files: ["${base-path}/agent/host/**", "${base-path}/agent/cluster/**"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent/join$
            - pkg: github.com/nodegate/nodegate/agent/health
            - pkg: github.com/nodegate/nodegate/agent/fleet
            - pkg: github.com/nodegate/nodegate/agent/seal
        host:
          files: ["${base-path}/agent/host/**"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent/cluster
        cluster:
          files: ["${base-path}/agent/cluster/**"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent/host
        base:
          files: ["${base-path}/agent/config/**", "${base-path}/agent/joincmd/**", "${base-path}/agent/state/**", "${base-path}/agent/status/**"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent/host
            - pkg: github.com/nodegate/nodegate/agent/cluster
            - pkg: github.com/nodegate/nodegate/agent/join$
            - pkg: github.com/nodegate/nodegate/agent/health
            - pkg: github.com/nodegate/nodegate/agent/fleet
            - pkg: github.com/nodegate/nodegate/agent/seal
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: ^agent/cluster/|^registration/rancher/|_test\.go$
        linters: [forbidigo]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nodegate/nodegate]
