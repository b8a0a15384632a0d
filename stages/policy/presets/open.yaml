# qalsh policy, from the open preset: a login shell, as over SSH. A caller can
# do all that the user below can, and every request is logged and receipted.
#
# An edit holds from the next request on. Try one with `qalsh policy check FILE`.

enabled: true # false refuses everything, and stops what is running

# Which of the paired agents may call. Empty means all of them.
allowed_callers: []

# The user is the boundary here. As the daemon's own user, with the sandbox
# off, commands can read qalsh's keys and change this file.
{{run_as}}
{{workdir}}
{{sandbox}}

# Every line goes to the user's login shell as written.
shell: login
allow_commands: ["*"]

# The file tools reach all that the user can, apart from qalsh's own files,
# shell profiles, .ssh, and git's hooks and config.
files:
  write: [/]

# Beside "*", these stop mistakes, but not a caller who is set on getting round them.
# deny_commands: ["rm -rf /", "*shutdown*", "reboot *"]

# To have a person approve each request, with `qalsh approve`:
# approval_mode: manual
# notify: ["https://chat.example.com/hooks/qalsh"]

# To narrow one caller:
# callers:
#   intern: {tools: [ssh_read_file, ssh_list_files]}
