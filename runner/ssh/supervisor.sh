# What a supervisor knows. It is sent on standard input, and never stored on the host.

# Marks this process and all that it starts. The limit on file locks is inherited
# through setsid and exec, shows in /proc, and has had no effect since Linux 2.4.
qalsh_mark() { ulimit -S -x "$1" || ulimit -S -w "$1"; } 2>/dev/null

# Kills what has the mark $1, looking first in the files named after it.
# Leaves their names in qalsh_left, each after a + or, if it survived, a !.
qalsh_stop() {
	qalsh_pattern="^Max file locks  *$1 " qalsh_left= qalsh_seen=' ' qalsh_round=0
	shift
	while [ $((qalsh_round += 1)) -le 200 ]; do
		[ $# -gt 0 ] || set -- /proc/[0-9]*/limits
		qalsh_killed=
		for qalsh_pid in $(grep -ls "$qalsh_pattern" "$@"); do
			qalsh_pid=${qalsh_pid#/proc/} qalsh_stat=
			qalsh_pid=${qalsh_pid%/limits}
			read -r qalsh_stat <"/proc/$qalsh_pid/stat" || continue
			case ${qalsh_stat##*") "} in Z*) continue ;; esac
			if kill -9 "$qalsh_pid"; then qalsh_fate=+ qalsh_killed=1; else qalsh_fate=!; fi
			[ $qalsh_fate = + ] || [ -e "/proc/$qalsh_pid" ] || continue
			case $qalsh_seen in *" $qalsh_pid "*) continue ;; esac
			qalsh_stat=${qalsh_stat#*"("} qalsh_seen="$qalsh_seen$qalsh_pid "
			qalsh_left="$qalsh_left$qalsh_fate${qalsh_stat%")"*}
"
		done
		[ -n "$qalsh_killed" ] || break
		set --
	done
} 2>/dev/null

# Stops what a script left running. Only a process that is younger than it can be one, and mostly there is none.
qalsh_tidy() {
	read -r qalsh_x qalsh_x qalsh_x qalsh_x qalsh_last </proc/loadavg || return
	if [ "$qalsh_last" -le "$qalsh_first" ] || [ $((qalsh_last - qalsh_first)) -gt 256 ]; then
		qalsh_stop "$qalsh_id"
		return
	fi
	while [ $((qalsh_first += 1)) -le "$qalsh_last" ]; do
		[ ! -e "/proc/$qalsh_first" ] || set -- "$@" "/proc/$qalsh_first/limits"
	done
	[ $# = 0 ] || qalsh_stop "$qalsh_id" "$@"
}

# Runs the script in a subshell. What that prints is the script's report, the
# shell's word on any signal, and then the status.
qalsh_step() {
	trap : HUP INT QUIT TERM
	qalsh_mark "$qalsh_id"
	qalsh_report=/dev/null
	if cd -P /proc/self 2>/dev/null; then qalsh_report=$PWD/fd/1; fi
	qalsh_script
	printf '%s%s\n' "$qalsh_token" $?
}

# A variable cannot hold a NUL.
qalsh_hex() { trap '' HUP INT QUIT TERM; od -An -v -tx1; }

# Runs qalsh_way, and ends each stream with a trailer between two copies of the token $1.
qalsh_run() {
	qalsh_token=$1 qalsh_left= qalsh_first=0
	read -r qalsh_x qalsh_x qalsh_x qalsh_x qalsh_first </proc/loadavg
	if [ -n "$BASH_VERSION" ] && shopt -s lastpipe; then # within $(), bash says nothing of a signal
		{ trap : HUP INT QUIT TERM; qalsh_way; } </dev/null 2>&1 | qalsh_said=$(trap '' HUP INT QUIT TERM; exec cat)
	else
		qalsh_said=$(trap : HUP INT QUIT TERM; qalsh_way </dev/null 2>&1)
	fi
	qalsh_tidy
	printf '\036%s\036%s' "$1" "$1" >&4
	printf '\036%s%s%s/%s\036%s' "$1" "$qalsh_left" "$1" "$qalsh_said" "$1" >&3
	unset qalsh_said
	unset -f qalsh_script qalsh_way
}

# Makes this shell one that runs scripts, with nothing of its own on their streams.
qalsh_settle() {
	exec 3>&1 4>&2 >/dev/null 2>&1
	trap : HUP INT QUIT TERM
	qalsh_id=$1
}

# Is the whole session. Scripts pass through cat, so the end of standard input
# is seen while one runs: a cancel, a timeout and a lost link all stop everything.
qalsh_serve() {
	trap : HUP INT QUIT TERM
	qalsh_marks=$(qalsh_mark "$1"; grep -c "^Max file locks  *$1 " /proc/self/limits 2>/dev/null)
	qalsh_boot= qalsh_shell=/bin/sh
	{ read -r qalsh_boot </proc/sys/kernel/random/boot_id; } 2>/dev/null
	[ ! -x /bin/bash ] || qalsh_shell=/bin/bash
	printf '\036%s\036%s' "$2" "$2" >&2
	printf '\036%s%s\n%s\n%s\n%s\n%s\n%s\036%s' "$2" "$qalsh_marks" "$qalsh_boot" "$(id -u)" "$qalsh_shell" "$SHELL" "$HOME" "$2"
	{
		trap '' HUP INT QUIT TERM
		cat
		qalsh_stop "$1"
		kill -9 -$$
	} 2>/dev/null | {
		trap : HUP INT QUIT TERM
		env -i PATH="/usr/bin:/bin:$PATH" /bin/sh
		qalsh_stop "$1"
		kill -9 -$$
	}
	exit
}
