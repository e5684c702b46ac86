version: "2"
linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    staticcheck:
      checks: [all, -ST1000, -QF1001]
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
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nodegate/nodegate]
