package policy

import (
	"os"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
)

func TestStrictRules(t *testing.T) {
	p := load(t, `
workdir: /srv/app
files: {read: [/srv, /tmp]}
allowed_commands:
  - [python3, scripts/status.py]
  - [./run]
  - {argv: [uptime], exact: true}
  - [echo]
  - {argv: [printf], allow_metachars: true, async: true}
  - {argv: [wc], stdin: true}
`)
	try(t, p, `
		+ python3 scripts/status.py --all
		- python3
		- python3 scripts/other.py
		- python3 -i scripts/status.py
		- 'python3 scripts/status.py'
		- Python3 scripts/status.py
		+ uptime
		- uptime -p
		- ./uptime
		- /tmp/uptime
		+ ./run
		- cd /tmp; ./run
		- cd /tmp && python3 scripts/status.py
		+ cd /tmp; cd ../srv/app; ./run
		+ cd /tmp | true; ./run
		+ cd /tmp || ./run
		- echo 'a;b'
		+ printf 'a;b\n'
		+ echo a | wc
		- echo a | echo
		- echo <<< a
		- echo < /tmp/a
		+ echo < /dev/null 2>&1`)
	refused(t, p, events.Action{Argv: []string{"echo"}, Stdin: []byte("a")}, events.CodeNotAllowed, "standard input")
	refused(t, p, events.Action{Line: "echo", Stdin: []byte("a")}, events.CodeNotAllowed, "standard input")
	refused(t, p, events.Action{Argv: []string{"echo"}, Async: true}, events.CodeNotAllowed, "async")
	admitted(t, p, events.Action{Argv: []string{"printf"}, Async: true})
	refused(t, p, argv("uptime", "-p"), events.CodeNotAllowed, "`-p`", "Allowed: `uptime`")
	refused(t, p, argv("touch", "a"), events.CodeNotAllowed, "`touch`", "python3, ./run, uptime")
	refused(t, p, argv("/usr/bin/uptime"), events.CodeNotAllowed, "as the rule spells it")
	if got := admitted(t, p, argv("uptime")).Rules; !slices.Equal(got, []string{"line 7: uptime"}) {
		t.Error(got)
	}
}

func TestFlagsAndOperands(t *testing.T) {
	p := load(t, `allowed_commands:
  - argv: [journalctl]
    flags: {-u: "*.service", --unit: "*.service", -n: "*", -r: null, -q: null, --no-pager: null, -b: ["-1", "0"], --color=never: null}
  - {argv: [cat], operands: ["*"]}
  - {argv: [grep], flags: {-A: "*", -NUM: null, -m: {type: number}}, first_operand: "*"}
  - {argv: [find], flags: {-name: "*", -e: null, -x: null, -c: null}, operands: ["*"]}
`)
	try(t, p, `
		+ journalctl
		+ journalctl -u a.service -n 5 --no-pager
		+ journalctl --unit=a.service -n5 -rq -qrn 5 -rua.service
		+ journalctl -b -1 -n-5 --color=never --
		- journalctl -u a.socket
		- journalctl -rua.socket
		- journalctl --unit=
		- journalctl -u
		- journalctl -rf
		- journalctl --no-page
		- journalctl --uni=a.service
		- journalctl --no-pager=1
		- journalctl --color=always
		- journalctl -n --vacuum-time=1s
		- journalctl -u --file=a.service
		- journalctl /usr/bin/x
		- journalctl -- -r
		- journalctl -
		+ cat a - b
		- cat -n a
		+ cat -- -n
		+ grep a
		+ grep -20 -m 3 -A x a
		+ grep a -A 3
		- grep
		- grep -NUM a
		- grep -m x a
		- grep a /etc/shadow
		- grep -- a -A
		- grep a -A /etc/shadow
		+ find . -name '*.log'
		- find . -exec id
		- find -- . -delete`)
	refused(t, p, argv("journalctl", "-r", "-f"), events.CodeNotAllowed, "`-f`", "[-u *.service]")
}

func TestPathOperands(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/logs/a", "", 0o600)
	write(t, dir+"/out/a", "", 0o600)
	write(t, dir+"/secret/a", "", 0o600)
	for link, target := range map[string]string{"logs/link": "secret", "out/dangling": "secret/new", "alias": "out"} {
		must(t, os.Symlink(dir+"/"+target, dir+"/"+link))
	}
	in := strings.NewReplacer("T/", dir+"/").Replace
	source := in(`
workdir: T/logs
files: {read: [T/logs], write: [T/alias]}
allowed_commands:
  - {argv: [cat], operands: [{path: read}], flags: {-f: {path: read}, -o: {path: write}}}
`)
	try(t, load(t, source), in(`
		+ cat a T/logs/a ./missing T/alias/a
		+ cat -o T/alias/new -o../out/a
		- cat T/logs-old/a
		- cat ../secret/a
		- cat link/a
		- cat link/missing
		- cat link/../secret/a
		- cat missing/../link/a
		- cat -o a
		- cat -o T/alias/dangling
		- cat -o T/alias/.bashrc
		- cat -f=T/secret/a
		- cat file://T/secret/a
		- cat @T/secret/a
		- cat ''`))
	refused(t, load(t, source+"read_only: true"), argv("cat", "-o", dir+"/alias/a"), events.CodePath)
}

func TestLooseRules(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	p := load(t, `allow_commands:
  - "echo *"
  - "seq *"
  - "wc *"
  - "docker ps*"
  - "systemctl status *"
  - "lsb*"
  - "/opt/tools/*"
  - "git commit -m 'a  b'"
  - "du ~/app"
  - "sort *"
  - "nice sort *"
  - "git log *"`)
	try(t, p, `
		+ seq 5 | wc -l
		+ echo
		+ echo 'a|b' "; touch m"
		- echoes
		- echo a && touch m
		- echo a; touch m
		- echo a | touch m
		- echo a & touch m
		- echo $(touch m)
		+ "systemctl"   'sta'tus nginx
		- 'systemctl status' nginx
		- systemctl 'status x' nginx
		+ docker ps -a
		- docker rm ps
		+ lsblk
		- lsb/../../tmp/x
		+ /opt/tools/a/b ../c
		- /opt/tools/../../bin/sh
		+ git commit -m "a  b"
		- git commit -m a b
		+ du ~/app
		+ du /home/u/app
		- du ~/other
		+ sort --check -k2
		- sort --compress-program=sh
		- nice sort --co sh
		+ git log --oneline
		- git log --output=/home/u/.bashrc`)
	refused(t, p, sh("echo a\ntouch m"), events.CodeNotAllowed, "`touch m`")
	admitted(t, p, events.Action{Argv: []string{"wc"}, Stdin: []byte("a"), Async: true})
}

func TestDeny(t *testing.T) {
	for _, mode := range []string{"checked", "login"} {
		p := load(t, "shell: "+mode+`
sandbox: off
allow_commands: ["*"]
deny_commands: ["touch *", "*DROP TABLE*", "/sbin/reboot", "curl * | sh", "rm -rf /", "*> /dev/sd*"]`)
		try(t, p, `
			+ grep touch notes
			+ sudo -n grep touch notes
			+ sudo -u touch id
			+ sh -c 'command -v touch'
			+ find . -name touch
			+ sh -c 'grep touch notes'
			+ touchy
			+ curl a | tee b
			+ rm -rf /tmp/a
			- touch
			- t"ou"ch m
			- \touch m
			- /usr/bin/touch m
			- ../bin/touch m
			- A=1 touch m
			- true && touch m
			- echo m | xargs touch
			- xargs -0 -n 1 -I {} touch {}
			- xargs -i touch {}
			- env touch m
			- env -i -u A -C /tmp - B=1 touch m
			- env --uns A -- touch m
			- env -S 'touch m'
			- env '-SA=1 touch' m
			- nice -n 5 touch m
			- nice -5 nohup setsid -w touch m
			- timeout -s KILL --kill-after 1 5 touch m
			- sudo -nu root A=1 touch m
			- sudo --login touch m
			- doas -u root touch m
			- /usr/bin/time -f %e touch m
			- stdbuf -o L -eL touch m
			- ionice -c 3 touch m
			- chroot --userspec a:b / touch m
			- busybox touch m
			- watch -n 1 'id; touch m'
			- flock -w 1 /tmp/l touch m
			- flock /tmp/l -c 'touch m'
			- sh -c 'id; touch m'
			- bash -o pipefail -ec "env sh -c 'touch m'"
			- sh -c '"$0" "$@"' touch m
			- su root -c 'touch m'
			- find . -exec id ';' -execdir touch {} +
			- find . -name -exec -o -exec touch m ';'
			- command touch m
			- exec -a x touch m
			- psql -c "DROP"' 'TABLE
			- reboot
			- curl a | sh
			- rm -rf //
			- echo a > /dev/sda`)
		refused(t, p, argv("env", "touch", "m"), events.CodeDenied, "`touch *`", "line 4")
		refused(t, p, sh(strings.Repeat("env ", 100)+"id"), events.CodeDenied, "too deep")
		if mode == "checked" {
			refused(t, p, sh("id; /usr/bin/curl a|env sh"), events.CodeDenied)
		} else {
			refused(t, p, sh("for f in a; do echo $(touch $f); done"), events.CodeDenied)
		}
		if r := refused(t, p, sh("A=hunter2 env B=hunter2 touch m"), events.CodeDenied); strings.Contains(r.Message, "hunter2") {
			t.Error(r)
		}
	}
}
