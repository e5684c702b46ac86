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
        - pattern: ^rancherapi\.Client\.(Find|Drain|Uncordon|Delete|DeleteKubeNode|Apply)$
          msg: only agent/cluster resolves a cluster, or changes its nodes
    depguard:
      rules:
        # Imports run one way: cmd, then agent, then the three below, which do not know each other.
        product:
          files: ["!$test", "!**/test/**", "!**/internal/testkit/**"]
          deny:
            - pkg: github.com/nodegate/nodegate/test
            - pkg: github.com/nodegate/nodegate/internal/testkit
        docker:
          files: ["!$test", "!**/test/**", "!**/internal/engine/**", "!**/internal/dockerrun/**"]
          deny:
            - pkg: github.com/docker/docker
              desc: talk to Docker through internal/engine
        preflight:
          files: ["**/preflight/**"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent
            - pkg: github.com/nodegate/nodegate/registration
            - pkg: github.com/nodegate/nodegate/systemd
        registration:
          files: ["**/registration/**"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent
            - pkg: github.com/nodegate/nodegate/preflight
            - pkg: github.com/nodegate/nodegate/systemd
        systemd:
          files: ["**/systemd/**"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent
            - pkg: github.com/nodegate/nodegate/preflight
            - pkg: github.com/nodegate/nodegate/registration
        # The shared packages at the top know none of the packages that use them.
        shared:
          files: ["${base-path}/internal/**", "!$test"]
          deny:
            - pkg: github.com/nodegate/nodegate/agent
            - pkg: github.com/nodegate/nodegate/preflight
            - pkg: github.com/nodegate/nodegate/registration
            - pkg: github.com/nodegate/nodegate/systemd
        # Inside agent, only package method knows the two protocols.
        protocols:
          files: ["${base-path}/agent/**", "${base-path}/cmd/**", "!$test", "!**/agent/internal/method/**"]
          deny:
            - pkg: github.com/nodegate/nodegate/registration/rke1
              desc: put what differs between the join methods behind agent/internal/method
            - pkg: github.com/nodegate/nodegate/registration/systemagent
              desc: put what differs between the join methods behind agent/internal/method
        # Values flow one way: ledger, link and status, then slots, method and target, and then everything that acts.
        agent-base:
          files: ["**/agent/internal/ledger/**", "**/agent/internal/link/**", "**/agent/internal/status/**", "!$test"]
          list-mode: lax
          allow: [github.com/nodegate/nodegate/agent/internal/ledger]
          deny:
            - pkg: github.com/nodegate/nodegate/agent/internal
        agent-target:
          files: ["**/agent/internal/slots/**", "**/agent/internal/method/**", "**/agent/internal/target/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/nodegate/nodegate/agent/internal/ledger
            - github.com/nodegate/nodegate/agent/internal/link
            - github.com/nodegate/nodegate/agent/internal/method
            - github.com/nodegate/nodegate/agent/internal/slots
            - github.com/nodegate/nodegate/agent/internal/status
          deny:
            - pkg: github.com/nodegate/nodegate/agent/internal
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: ^agent/cluster/|^registration/rancherapi/|_test\.go$
        linters: [forbidigo]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nodegate/nodegate]
