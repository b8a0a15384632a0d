# Every key but run_as, which needs an account.
enabled: true
allowed_callers: [worker, intern]
workdir: /srv/app
path: /usr/bin:/bin
allowed_commands:
  - [python3, scripts/status.py]
  - {argv: [uptime], exact: true, async: true}
  - {argv: [grep], first_operand: "*", operands: [{path: read}], stdin: true, allow_metachars: true}
  - argv: [journalctl]
    flags: {-u: "*.service", -n: {type: number}, --no-pager: null}
    operands: []
    callers: [worker]
    cost_cents: 2
    cents_per_second: 1
    approval_mode: manual
    description: Read a unit's log
    max_runtime_s: 5
    max_output_bytes: 500
    on_output_cap: truncate
allow_commands: ["systemctl status *", {pattern: "docker ps*", cost_cents: 3}]
deny_commands: ["rm -rf *", "*shutdown*"]
shell: checked
allow_env: [TZ, "APP_*"]
files: {read: [/var/log], write: [/srv/uploads]}
read_only: false
sandbox: strict
network: loopback
redact: ["token=*"]
approval_mode: auto
manual_timeout_s: 60
notify: [[notify-send, qalsh], "https://example.com/a"]
cost_cents: 1
max_cost_cents: 50
max_output_bytes: 1000
on_output_cap: kill
max_runtime_s: 20
max_job_runtime_s: 3600
max_concurrent_operations: 4
max_jobs: 2
max_parked: 3
max_requests_per_s: 100
max_log_bytes_per_day: 5000000
callers:
  intern:
    tools: [ssh_run_command, ssh_read_file]
    read_only: true
    deny_commands: ["docker *"]
    approval_mode: manual
    max_cost_cents: 5
    max_requests_per_s: 1
    max_log_bytes_per_day: 1000
anchors: []
