# qalsh policy, from the inspect preset: diagnostics, echo, and text filters.
# Nothing here reads a file's content, writes anything or starts another program.
#
# What no rule admits is refused. An edit holds from the next request on.
# Try one with `qalsh policy check FILE` and `qalsh policy explain DEVICE LINE`.

enabled: true # false refuses everything, and stops what is running

# Who runs commands, and where. The defaults are the daemon's user and its home.
{{run_as}}
{{workdir}}
{{sandbox}}

cost_cents: 1 # for each command, where its rule gives no price

# Strict rules: the words that a command must start with.
allowed_commands:
{{diagnostics}}
  # `first_operand` is the one that must come first. No other may follow it here.
  - argv: [grep]
    stdin: true
    allow_metachars: true
    flags: [-i, -v, -c, -n, -o, -w, -x, -q, -E, -F,
            {-m: {type: number}}, {-A: {type: number}}, {-B: {type: number}}, {-C: {type: number}}]
    first_operand: "*"
    description: Filter standard input

  # A rule can have its own callers and price, and wait for a person's approval:
  # - argv: [systemctl, restart, nginx]
  #   exact: true
  #   callers: [worker]
  #   cost_cents: 5
  #   approval_mode: manual

# Loose rules, in which * is any run of characters. Deny beats allow.
# allow_commands: ["docker ps*", "ls *"]
# deny_commands: ["*shutdown*"]

# Folders for the file tools, redirections, cd and globs.
# files: {read: [/var/log], write: [/srv/uploads]}
