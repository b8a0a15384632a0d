# qalsh policy, from the diagnose preset: diagnostics and text filters, the
# files in /var/log, the journal, and the state of services. It changes nothing.
#
# What no rule admits is refused. An edit holds from the next request on.
# Try one with `qalsh policy check FILE` and `qalsh policy explain DEVICE LINE`.

enabled: true # false refuses everything, and stops what is running

# Who runs commands, and where. The defaults are the daemon's user and its home.
# Most logs are readable only by the groups adm and systemd-journal.
{{run_as}}
{{workdir}}
{{sandbox}}

# Folders for the file tools, redirections, cd, globs, and {path: read} below.
files:
  read: [/var/log]
read_only: true

# Logs can hold secrets. What matches is masked before output is stored or sent.
# redact: ["password=*", 'Bearer [A-Za-z0-9._-]+']

# Strict rules: the words that a command must start with.
allowed_commands:
{{diagnostics}}
  # {path: read} is a path under files.read, once its links are followed.
  - {argv: [cat], stdin: true, flags: [-n], operands: [{path: read}]}
  - {argv: [wc], flags: [-l, -w, -c, -m, -L], first_operand: {path: read}, operands: [{path: read}]}
  - argv: [head]
    flags: {-n: {type: number}, -c: {type: number}, -NUM: null}
    first_operand: {path: read}
    operands: [{path: read}]
  - argv: [tail]
    flags: {-n: {type: number}, -c: {type: number}, -NUM: null}
    first_operand: {path: read}
    operands: [{path: read}]
  # `first_operand` must be given, so ls cannot list the working directory.
  - argv: [ls]
    flags: [-l, -a, -A, -h, -t, -r, -S, "-1"]
    first_operand: {path: read}
    operands: [{path: read}]
  - argv: [grep]
    stdin: true
    allow_metachars: true
    flags: [-i, -v, -c, -n, -o, -w, -x, -q, -E, -F,
            {-m: {type: number}}, {-A: {type: number}}, {-B: {type: number}}, {-C: {type: number}}]
    first_operand: "*"
    operands: [{path: read}]
    description: Search standard input or log files

  - argv: [journalctl]
    flags:
      -u: "*"
      --unit: "*"
      -t: "*"
      -p: "*"
      -o: "*"
      -g: "*"
      -n: {type: number}
      --lines: {type: number}
      --since: "*"
      --until: "*"
      -b: null
      -k: null
      -r: null
      -x: null
      -e: null
      -q: null
      --no-pager: null
    description: Read the journal
  - argv: [systemctl, status]
    flags: {--no-pager: null, -l: null, --full: null, -n: {type: number}}
    operands: ["*"]
    description: Show the state of services

  # To let a caller mend what it finds, with a person's approval each time:
  # - argv: [sudo, -n, systemctl, restart, nginx]
  #   exact: true
  #   approval_mode: manual
