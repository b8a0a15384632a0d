# qalsh policy, from the workspace preset: any command, in a real shell, held
# by the kernel to one folder. It has its own temporary and cache folders.
#
# An edit holds from the next request on. Try one with `qalsh policy check FILE`.

enabled: true # false refuses everything, and stops what is running

# Who runs commands, and where. The default user is the daemon's.
{{run_as}}
{{workdir}}

# Where programs are found: the PATH at set-up.
path: {{path}}

# Every line goes to the user's login shell as written.
shell: login
allow_commands: ["*"]

# The sandbox is the boundary here. Commands see these folders and the system's, and no others.
sandbox: strict
network: any # or loopback, or none
files:
  write: [{{folder}}]
  # read: [/opt/toolchains]

# Beside "*", these stop mistakes, but not a caller who is set on getting round them.
# deny_commands: ["git push *"]
# allowed_commands:
#   - {argv: [npm, publish], approval_mode: manual}

# A line has 60 s and may ask for 120. Longer work goes async, or raise this.
# max_runtime_s: 600
